"""A worker process as a pipe of pickled messages, and what starts one."""

import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

from envrig.utils.masking import masked
from envrig.utils.startup import call_pickled

Cleanup = Callable[[], None]
Target = Callable[[Connection, str], None]  # gets its end of the pipe, and the file for a crash log
Report = Callable[[bytes | None], None]  # gets each message on a thread, and None after the last

_SETTLING_SECONDS = 1  # for what a killed worker had just asked a server to start


class Process(Protocol):
    def send(self, message: bytes) -> None:
        """Does nothing if the process is gone, which its Report tells."""

    def stop(self, idle: bool, cleanups: Collection[Cleanup]) -> str | None:
        """Let an idle process close its environments, and kill a busy one with all that it started.

        Returns how it ended, or None if it was lost with its host, which is no job's fault.
        """


class Executor(Protocol):
    """Where worker processes run."""

    def start(self, target: Target, timeout: float, report: Report) -> Process: ...

    def close(self) -> None: ...


class LocalExecutor:
    def start(self, target: Target, timeout: float, report: Report) -> Process:
        return ChildProcess(target, report)

    def close(self) -> None:
        """Nothing is kept beyond the processes."""


class ChildProcess:
    def __init__(self, target: Target, report: Report) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._crash_log = tempfile.NamedTemporaryFile(prefix="envrig-worker-", delete=False)  # noqa: SIM115 (closed in stop)
        self._process = context.Process(target=call_pickled, args=(pickle.dumps(target), theirs, self._crash_log.name))
        with ignore_sigint():
            self._process.start()
        theirs.close()
        assert self._process.pid
        self._group = self._process.pid
        threading.Thread(target=self._listen, args=(report,), daemon=True).start()

    def send(self, message: bytes) -> None:
        with suppress(OSError):
            self._pipe.send_bytes(message)

    def stop(self, idle: bool, cleanups: Collection[Cleanup]) -> str:
        if idle:
            with suppress(OSError):
                self._pipe.send(None)
            self._process.join(10)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._group, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        if self._process.exitcode and cleanups:
            run_cleanups(cleanups)
        Path(self._crash_log.name).unlink(missing_ok=True)
        with self._crash_log as file:
            return f"exit code {self._process.exitcode}\n{masked(file.read().decode(errors='replace'))}".strip()

    def _listen(self, report: Report) -> None:
        with suppress(EOFError, OSError):
            while True:
                report(self._pipe.recv_bytes())
        report(None)


def run_cleanups(cleanups: Collection[Cleanup]) -> None:
    time.sleep(_SETTLING_SECONDS)
    for cleanup in list(cleanups):
        with suppress(Exception):  # it must not hide why the worker was stopped
            cleanup()


@contextmanager
def ignore_sigint() -> Iterator[None]:
    """A process started now inherits this, and so prints no traceback if Ctrl-C comes during its imports."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
