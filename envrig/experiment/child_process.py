"""Call a function in a new process that works in an experiment's folder.

A user's code needs that folder as its present one, and modules that are imported anew after each edit. A notebook's
kernel can give it neither.
"""

import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from envrig.experiment.locking import exit_with_parent
from envrig.utils.errors import EnvrigError, format_exception
from envrig.utils.logging import log_to_stderr
from envrig.utils.startup import tune_gc

_T = TypeVar("_T")


def call_in_folder(folder: Path, function: Callable[..., _T], *arguments: object) -> _T:
    """What the process says appears on this one's sys.stderr, and what it raises is raised here."""
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch) / "call").write_bytes(pickle.dumps((function, arguments)))
        output = sys.__stderr__ if sys.stderr.isatty() else subprocess.PIPE  # a terminal gets progress bars
        command = [sys.executable, "-m", __name__, str(file)]
        with subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT, errors="replace") as child:
            try:
                sys.stderr.writelines(child.stdout or ())
                child.wait()
            except KeyboardInterrupt:
                child.send_signal(signal.SIGINT)  # where the interrupt reached this process alone
                child.communicate()
                raise
        if child.returncode:
            raise EnvrigError(f"the experiment's process ended with exit code {child.returncode}. Run again to resume.")
        result = pickle.loads(file.read_bytes())
    if isinstance(result, BaseException):
        raise result
    return cast(_T, result)


def _serve(file: Path) -> None:
    tune_gc()
    log_to_stderr()
    exit_with_parent()
    try:
        function, arguments = pickle.loads(file.read_bytes())
        result = function(*arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # as a class that the caller can import, and without secrets
        result = EnvrigError("\n".join([format_exception(), *getattr(error, "__notes__", ())]))
    file.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
