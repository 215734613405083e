"""A program that takes all that it has started with it, and that cannot outlive this process."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from envrig.utils.errors import EnvrigError

_SUPERVISOR = Path(__file__).with_name("process_tree_main.py")


class ProcessTree:
    """It runs under a supervisor process, whose own session keeps it alive if our process group is killed."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        output: IO[bytes],
        stdin: IO[bytes] | int = subprocess.DEVNULL,
        folder: Path | None = None,
    ) -> None:
        self._name = command[0]
        self._exit_code: int | None = None
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, str(theirs.fileno())],
                stdin=stdin,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        request = {"command": list(command), "variables": dict(variables), "folder": folder and str(folder)}
        with suppress(ConnectionError):
            self._channel.sendall(json.dumps(request).encode() + b"\n")
        if not (answer := self._read_line()).isdecimal():
            self.end()
            raise EnvrigError(f"could not start {self._name}: {answer or 'the process that was to keep it has died'}")
        self._pid = int(answer)

    def wait(self, seconds: float) -> int | None:
        """The program's exit code, or None if it runs on. What it has started lives until `end`."""
        if self._exit_code is None and self._is_readable(seconds):
            if not (answer := self._read_line()):
                with suppress(OSError):
                    os.killpg(self._pid, signal.SIGKILL)
                raise EnvrigError(f"the process that kept {self._name} was killed from outside.")
            self._exit_code = int(answer)
        return self._exit_code

    @property
    def has_ended(self) -> bool:
        """Nothing of it runs any more."""
        return self._supervisor.poll() is not None

    def end(self) -> None:
        """Returns when all that it has started is gone."""
        with self._channel, suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)  # a close alone goes unseen if a forked child holds a copy
        self._supervisor.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()

    def _is_readable(self, seconds: float) -> bool:
        self._channel.settimeout(seconds)
        try:
            self._channel.recv(1, socket.MSG_PEEK)
        except (TimeoutError, BlockingIOError):
            return False
        return True

    def _read_line(self) -> str:
        self._channel.settimeout(None)
        with suppress(ConnectionError), self._channel.makefile("rb", buffering=0) as unbuffered:
            return unbuffered.readline().decode().strip()
        return ""
