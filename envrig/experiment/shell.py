"""Call git and DVC."""

import os
import subprocess
import sys
from pathlib import Path

from envrig.utils.errors import EnvrigError

DVC = (sys.executable, "-m", "dvc")
QUIET_REPORT = "ENVRIG_QUIET_REPORT"  # set for the stages when the caller prints the results itself
_STAND_IN = {"NAME": "envrig", "EMAIL": "envrig@localhost"}


def tool_environment() -> dict[str, str]:
    """The variables for DVC, under which `python` in dvc.yaml is this Python even if its venv is not active."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return {"DVC_NO_ANALYTICS": "1", **os.environ, "PATH": path}


def call(
    *command: str, folder: Path = Path(), committing: bool = False, index: Path | None = None, given: str = ""
) -> str:
    """Run a command, and return its output.

    Args:
        *command: Its words.
        folder: Where it runs.
        committing: Whether it needs a stand-in identity where git has none.
        index: For git to use in place of the user's.
        given: Its input.
    """
    variables = tool_environment() | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        for field, value in _STAND_IN.items() if committing else ():
            if subprocess.run(["git", "config", f"user.{field}"], cwd=folder, capture_output=True).returncode:
                variables = {f"GIT_AUTHOR_{field}": value, f"GIT_COMMITTER_{field}": value} | variables
        done = subprocess.run(command, cwd=folder, env=variables, input=os.fsencode(given), capture_output=True)
    except FileNotFoundError as error:
        raise EnvrigError(f"{error.filename} is not installed, and experiments need it.") from error
    if done.returncode:
        shown = " ".join(command).replace(" ".join(DVC), "dvc")
        raise EnvrigError(f"`{shown}` failed: {os.fsdecode(done.stderr.strip() or done.stdout.strip())}")
    return os.fsdecode(done.stdout)
