"""BrowserGym and WebArena's grader pin packages that envrig cannot have, so they get a Python and a process apart."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from envrig import EnvrigError

PACKAGES = ("browsergym-core==0.14.3", "browsergym-miniwob==0.14.3", "miniwob==1.1.0", "webarena-verified==1.2.3")
_SERVER = Path(__file__).parent / "server"
_CHROMIUMS = ("chromium", "chromium-browser", "google-chrome")


def home() -> Path:
    return Path(os.environ.get("ENVRIG_BROWSER_VENV") or "~/.cache/envrig/browser").expanduser().absolute()


def is_installed() -> bool:
    marker = home() / "envrig-packages.txt"
    return marker.is_file() and marker.read_text(encoding="utf-8").split() == list(PACKAGES)


def install() -> None:
    if is_installed():
        return
    pip = [str(home() / "bin" / "python"), "-m", "pip", "install", "--quiet", "--no-compile", *PACKAGES]
    venv = [sys.executable, "-m", "venv", str(home())]
    if any(subprocess.run(each, check=False).returncode for each in (venv, pip)):
        raise EnvrigError(
            f"could not install into {home()}, for the reason above. BrowserGym needs Python 3.11 or 3.12."
        )
    (home() / "envrig-packages.txt").write_text("\n".join(PACKAGES), encoding="utf-8")


def find_chromium(named: str = "") -> str:
    if found := next(filter(None, map(shutil.which, [named] if named else _CHROMIUMS)), None):
        return found
    raise EnvrigError("there is no Chromium. Install it (apt-get install chromium), or name it in env.chromium.")


class Sidecar:
    """Calls the functions of `server/`, with a line of JSON each way. The process starts at the first call."""

    def __init__(self) -> None:
        if not is_installed():
            raise EnvrigError("the browser bridges are not set up. Run: envrig setup webarena")
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: str, **arguments: object) -> Any:
        process = self._process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps([function, arguments]).encode() + b"\n")
            process.stdin.flush()
        if not (line := process.stdout.readline()):
            crash_log = (Path(self._scratch.name) / "log").read_text(encoding="utf-8", errors="replace")[-1000:]
            raise EnvrigError(f"the browser's process has died. {crash_log}")
        result, error = json.loads(line)
        if error:
            raise EnvrigError(f"the browser failed in {function}: {error}")
        return result

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=20)
            process.kill()
            process.wait()
            self._scratch.cleanup()

    def _start(self) -> subprocess.Popen[bytes]:
        self._scratch = tempfile.TemporaryDirectory(prefix="envrig-", ignore_cleanup_errors=True)
        scratch = self._scratch.name
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOME": scratch, "TMPDIR": scratch}
        with (Path(scratch) / "log").open("wb") as log:
            command = [home() / "bin" / "python", _SERVER / "main.py"]
            return subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
