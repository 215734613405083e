"""A workspace that is a folder of this machine."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from envrig.envs.workspaces.workspace import (
    MAX_FILE_BYTES,
    MAX_OUTPUT_BYTES,
    CommandResult,
    Disk,
    FileTooLargeError,
    Workspace,
    WorkspaceSpec,
    shell_argv,
)
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import data_digest
from envrig.utils.process_tree import ProcessTree

OPT_IN = "local-without-isolation"


class LocalFolder(Workspace):
    """Isolates nothing, and limits only time and output. The spec's image is a folder to start from, if any."""

    def __init__(self, spec: WorkspaceSpec) -> None:
        super().__init__(spec)
        self._scratch = tempfile.TemporaryDirectory(prefix="envrig-workspace-", ignore_cleanup_errors=True)
        self._started: list[ProcessTree] = []
        self._workdir = Path(self.locate(spec.workdir or "/work"))
        if spec.image:
            shutil.copytree(_folder(spec.image), self._workdir, symlinks=True)
        self._workdir.mkdir(parents=True, exist_ok=True)

    def run(
        self, command: str, seconds: float, *, user: str = "", variables: Mapping[str, str] | None = None
    ) -> CommandResult:
        # No other variable is handed on, so that a key at least is not in plain sight.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        all_variables = {
            "PATH": path,
            "HOME": self._scratch.name,
            "LANG": "C.UTF-8",
            **self.spec.variables,
            **(variables or {}),
        }
        self._workdir.mkdir(parents=True, exist_ok=True)
        for process in [each for each in self._started if each.has_ended]:
            self._started.remove(process)
            process.end()
        with tempfile.TemporaryFile() as output:
            self._started.append(
                process := ProcessTree(shell_argv(command), all_variables, output, folder=self._workdir)
            )
            deadline, code, too_long = time.monotonic() + seconds, None, False
            while code is None and not too_long and time.monotonic() < deadline:
                code = process.wait(0.005)
                too_long = os.fstat(output.fileno()).st_size > MAX_OUTPUT_BYTES
            if too_long or code is None:
                self.end_processes()
            printed = os.pread(output.fileno(), MAX_OUTPUT_BYTES, 0)
        if code != 0:
            self.check_disk_space()  # its message about a full disk could not have been written either
        if too_long or code is None:
            return CommandResult(printed, None, "output" if too_long else "time")
        return CommandResult(printed, code if code >= 0 else 128 - code)

    def put(self, files: Mapping[str, bytes]) -> None:
        for path, content in files.items():
            file = Path(self.locate(path))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            file.write_bytes(content)
            file.chmod(0o700)

    def get(self, path: str) -> bytes | None:
        file = Path(self.locate(path))
        if file.is_symlink() or not file.is_file():
            return None
        if file.stat().st_size > MAX_FILE_BYTES:
            raise FileTooLargeError(path)
        return file.read_bytes()

    def end_processes(self) -> None:
        while self._started:
            self._started.pop().end()

    def close(self) -> None:
        self.end_processes()
        self._scratch.cleanup()

    def locate(self, path: str) -> str:
        return self._scratch.name + path

    def disk(self) -> Disk:
        return Disk.under(self._scratch.name)

    def written_bytes(self) -> int:
        blocks = 0
        for folder, _, names in os.walk(self._scratch.name):
            for name in names:
                with suppress(OSError):  # a command may be removing it
                    blocks += Path(folder, name).lstat().st_blocks
        return 512 * blocks

    @classmethod
    def image_version(cls, image: str) -> str:
        return data_digest(_folder(image)) if image else ""


def _folder(image: str) -> Path:
    if not (folder := Path(image).expanduser()).is_dir():
        raise EnvrigError(f"a local workspace starts from a folder, and '{image}' is none. Name one in env.image.")
    return folder
