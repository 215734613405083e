"""Worker processes as the parent sees them: who runs what, and who is to blame when one dies."""

import multiprocessing
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from envrig.core.interface import Environment
from envrig.running.jobs import Job
from envrig.running.worker import serve


class Event(NamedTuple):
    """Something for the parent's one loop to handle."""

    kind: str
    worker: "Worker | None" = None
    ticket: int = -1
    payload: Any = None


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A process started now inherits this, and so prints no traceback if Ctrl-C comes during its imports."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class Worker:
    def __init__(self, make_env: Callable[[], Environment], lanes: int, events: SimpleQueue[Event]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, make_env, lanes))
        with _deaf_to_ctrl_c():
            self._process.start()
        theirs.close()
        self.jobs: dict[int, Job[Any]] = {}
        self.isolating = False
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def send(self, message: object) -> None:
        with suppress(OSError):  # a dead worker is reported by its listener
            self._pipe.send(message)

    def stop(self) -> int | None:
        """Let an idle worker close its environments, kill a busy one, and return the exit code."""
        if not self.jobs:
            self.send(None)
            self._process.join(10)
        self._process.kill()
        self._process.join()
        return self._process.exitcode

    def _listen(self, events: SimpleQueue[Event]) -> None:
        try:
            while True:
                kind, ticket, payload = self._pipe.recv()
                events.put(Event(kind, self, ticket, payload))
        except (EOFError, OSError):
            events.put(Event("died", self))
        except Exception as error:
            events.put(Event("failed", self, payload=f"cannot read a worker's result: {error!r}"))


class Pool:
    """Hands queued jobs to at most `size` workers, which start when first needed."""

    def __init__(self, make_env: Callable[[], Environment], size: int, lanes: int) -> None:
        self.events: SimpleQueue[Event] = SimpleQueue()
        self._make_env = make_env
        self._size = size
        self._lanes = lanes
        self._workers: list[Worker] = []
        self._queued: deque[tuple[int, Job[Any]]] = deque()
        self._suspects: deque[tuple[int, Job[Any]]] = deque()

    def submit(self, ticket: int, job: Job[Any]) -> None:
        self._queued.append((ticket, job))

    def dispatch(self) -> None:
        while self._suspects and len(self._workers) < self._size:
            alone = self._start()
            alone.isolating = True
            self._assign(alone, *self._suspects.popleft())
        # A lone lane gets a spare job, so that it need not wait for the parent between two quick ones.
        capacity = max(self._lanes, 2)
        while self._queued:
            sharing = [worker for worker in self._workers if not worker.isolating]
            worker = min(sharing, key=lambda worker: len(worker.jobs)) if sharing else None
            if (worker is None or worker.jobs) and len(self._workers) < self._size:
                worker = self._start()
            if worker is None or len(worker.jobs) >= capacity:
                return
            self._assign(worker, *self._queued.popleft())

    def finished(self, worker: Worker, ticket: int) -> None:
        del worker.jobs[ticket]
        if worker.isolating:
            self._retire(worker)

    def bury(self, worker: Worker) -> dict[int, str]:
        """Requeue a dead worker's jobs, one to a process. Returns the job that was alone already, with the reason."""
        if worker not in self._workers:
            return {}
        exit_code = self._retire(worker)
        if worker.isolating:
            return dict.fromkeys(worker.jobs, f"its process died with exit code {exit_code}, also when it ran alone")
        self._suspects.extend(worker.jobs.items())
        return {}

    def close(self) -> None:
        for worker in list(self._workers):
            self._retire(worker)

    def _start(self) -> Worker:
        self._workers.append(Worker(self._make_env, self._lanes, self.events))
        return self._workers[-1]

    def _assign(self, worker: Worker, ticket: int, job: Job[Any]) -> None:
        worker.jobs[ticket] = job
        worker.send(("job", ticket, job))

    def _retire(self, worker: Worker) -> int | None:
        self._workers.remove(worker)
        return worker.stop()
