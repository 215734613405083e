"""On a Dask worker: an actor that hosts one ordinary worker process, and passes its messages on unread.

The process is a fresh one, so it has the code that is on disk now, its watchdog may end it, and Dask's threads never
touch an environment.
"""

import asyncio
import multiprocessing
import pickle
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue

from distributed import Status, get_worker

from envrig.runner.process import ChildProcess, run_cleanups
from envrig.utils.errors import format_exception

_POLL_SECONDS = 1
_LEASE_SECONDS = 20  # without a poll, after which the parent counts as gone
_CLOSING = (Status.closing, Status.closed)


class WorkerActor:
    """Its methods are coroutines, since Dask runs all other actor methods of a worker on one thread."""

    def __init__(self, payload: bytes) -> None:
        self._host = get_worker()
        self._to_parent: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._to_process: SimpleQueue[bytes | None] = SimpleQueue()
        self._polled = time.monotonic()
        self._stopping = threading.Lock()  # taken once, by whoever stops the process
        self._given_up = False
        # Dask's workers are daemons, which may not have children lest those outlive them. Ours ends with its pipe.
        multiprocessing.current_process().daemon = False
        self._process = ChildProcess(partial(_serve_if_same_versions, payload), self._report)
        threading.Thread(target=self._keep_writing, daemon=True).start()
        threading.Thread(target=self._keep_lease, daemon=True).start()

    async def send(self, messages: list[bytes]) -> None:
        for message in messages:
            self._to_process.put(message)

    async def receive(self) -> list[bytes | None]:
        """What the process has said, after a short wait at most. None follows its last message."""
        self._polled = time.monotonic()
        messages = []
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                messages.append(await self._to_parent.get())
        return messages + [self._to_parent.get_nowait() for _ in range(self._to_parent.qsize())]

    async def stop(self, idle: bool, cleanups: bytes) -> str | None:
        """How the process ended, or None if that was this host's doing."""
        crash_log = await asyncio.to_thread(self._stop, idle, cleanups)
        return None if self._given_up or self._host.status in _CLOSING else crash_log

    def _stop(self, idle: bool, cleanups: bytes) -> str | None:
        if not self._stopping.acquire(blocking=False):
            return None
        self._to_process.put(None)
        return self._process.stop(idle, [partial(_run_pickled, cleanups)] if cleanups else [])

    def _report(self, message: bytes | None) -> None:
        if message is None:
            time.sleep(_POLL_SECONDS)  # if the machine is shutting down, its Dask worker is about to hear of it too
        self._host.loop.add_callback(self._to_parent.put_nowait, message)

    def _keep_writing(self) -> None:
        # On a thread, since a hung process stops reading, and that must not look like a lost host.
        while (message := self._to_process.get()) is not None:
            self._process.send(message)

    def _keep_lease(self) -> None:
        while not self._stopping.locked():
            if time.monotonic() - self._polled > _LEASE_SECONDS or self._host.status in _CLOSING:
                self._given_up = True
                self._stop(False, b"")
            time.sleep(0.2)


async def run_remote_cleanups(cleanups: bytes) -> None:
    """For what a process left on this machine when its Dask worker died."""
    await asyncio.to_thread(run_cleanups, [partial(_run_pickled, cleanups)])


def _run_pickled(cleanups: bytes) -> None:
    for cleanup in pickle.loads(cleanups):
        with suppress(Exception):
            cleanup()


def _serve_if_same_versions(payload: bytes, pipe: Connection, crash_log: str) -> None:
    """The first message says why this process cannot give the parent's rows. It is empty if it can."""
    sys.path.insert(0, "")  # a user's modules are found in the current folder, as in the parent
    try:
        serve, find_versions, wanted = pickle.loads(payload)
        found = find_versions()
        refusal = "; ".join(
            f"its {name} is {found.get(name)}, and here it is {version}"
            for name, version in wanted.items()
            if found.get(name) != version
        )
    except Exception:
        refusal = format_exception()
    pipe.send_bytes(refusal.encode())
    if not refusal:
        serve(pipe, crash_log)
