"""Which worker runs which job, and which job is to blame when a worker dies."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any

from envrig.runner.gateway import ModelGateway
from envrig.runner.jobs import Job
from envrig.runner.process import Executor
from envrig.runner.worker import Event, Worker, WorkerSetup

MAX_LOSSES_OF_A_JOB = 5


class Pool:
    """Hands queued jobs to at most `size` workers, which start when first needed."""

    def __init__(self, executor: Executor, setup: WorkerSetup, gateway: ModelGateway, size: int) -> None:
        self.events: SimpleQueue[Event] = SimpleQueue()
        self._executor = executor
        self._gateway = gateway
        self._setup = setup
        self._size = size
        self._workers: list[Worker] = []
        self._queued: deque[tuple[int, Job[Any]]] = deque()
        self._suspects: deque[tuple[int, Job[Any]]] = deque()
        self._losses: Counter[int] = Counter()  # by ticket

    def submit(self, ticket: int, job: Job[Any]) -> None:
        self._queued.append((ticket, job))

    def waiting(self) -> Iterator[Job[Any]]:
        return (job for _, job in itertools.chain(self._suspects, self._queued))

    def running(self) -> Iterator[tuple[int, Job[Any]]]:
        return (assigned for worker in self._workers for assigned in worker.jobs.items())

    def dispatch(self) -> None:
        while self._suspects and len(self._workers) < self._size:
            alone = self._start()
            alone.isolating = alone.draining = True
            alone.assign(*self._suspects.popleft())
        while self._queued:
            # A single thread gets a spare job, so that it need not wait for the parent between two quick ones.
            capacity = max(self._setup.threads, 1 if self._queued[0][1].is_unmetered else 2)
            sharing = [worker for worker in self._workers if not worker.draining]
            worker = min(sharing, key=lambda worker: len(worker.jobs)) if sharing else None
            if (worker is None or worker.jobs) and len(self._workers) < self._size:
                worker = self._start()
            if worker is None or len(worker.jobs) >= capacity:
                return
            worker.assign(*self._queued.popleft())

    def finished(self, worker: Worker, ticket: int) -> None:
        del worker.jobs[ticket]
        if worker.draining and not worker.jobs:
            self._stop(worker)

    def on_worker_exit(self, worker: Worker) -> dict[int, str]:
        """Requeue a dead worker's jobs, one to a process. Returns the job that was alone already, with the reason."""
        if worker not in self._workers:
            return {}
        crash_log = self._stop(worker)
        if crash_log is None:
            self._requeue_blameless(worker)
            return {}
        # A worker that is draining may have died of a job that has been blamed already.
        if worker.isolating or (not worker.draining and [job.is_unmetered for job in worker.jobs.values()] == [True]):
            return dict.fromkeys(worker.jobs, f"its process died while it ran alone, with {crash_log}")
        self._suspects.extend(worker.jobs.items())
        return {}

    def close(self) -> None:
        try:
            for worker in list(self._workers):
                self._stop(worker)
        finally:
            self._executor.close()

    def _requeue_blameless(self, worker: Worker) -> None:
        """A lost host makes no job an error. One that is lost again and again stops the run instead."""
        self._losses.update(worker.jobs.keys())
        if any(self._losses[ticket] >= MAX_LOSSES_OF_A_JOB for ticket in worker.jobs):
            reason = (
                f"one job was lost with its Dask worker {MAX_LOSSES_OF_A_JOB} times. The workers' logs say why: they "
                "may lack memory, or a free thread to start it. Finished work is kept; run again to resume."
            )
            self.events.put(Event("failed", payload=reason))
        else:
            (self._suspects if worker.isolating else self._queued).extendleft(reversed(worker.jobs.items()))

    def _start(self) -> Worker:
        self._workers.append(Worker(self._executor, self._setup, self._gateway, self.events))
        return self._workers[-1]

    def _stop(self, worker: Worker) -> str | None:
        self._workers.remove(worker)
        return worker.stop()
