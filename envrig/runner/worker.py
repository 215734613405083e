"""A worker process, from both ends of its pipe.

Inside, each thread runs one job at a time, on an environment of its own. A job's model calls come back through the
pipe to the parent's gateway, so that one process keeps the budget and writes the journal.
"""

import itertools
import os
import pickle
import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, NamedTuple

from envrig.core import Environment
from envrig.core.calls import Reply, Request, logging_calls
from envrig.core.supervision import EpisodeOver, has_abandoned_threads
from envrig.runner.env_lock import EnvLock, LockedEnvironment
from envrig.runner.file_audit import reading_as, tracking_files
from envrig.runner.gateway import ModelGateway
from envrig.runner.jobs import CachedJob, Job
from envrig.runner.local_files import LocalFiles
from envrig.runner.process import Cleanup, Executor
from envrig.runner.watchdog import end_process, start_watchdog
from envrig.utils.errors import EnvrigError, ModelError, format_exception


@dataclass(frozen=True)
class WorkerSetup:
    make_env: Callable[[], Environment]
    threads: int
    timeout: float
    make_others: Mapping[str, Callable[[], Environment]]
    local: LocalFiles | None = None


class Event(NamedTuple):
    """Something for the runner's loop to handle."""

    kind: str
    worker: "Worker | None" = None
    ticket: int = -1
    payload: Any = None


class Worker:
    """The parent's end: one process, and the jobs that it was given.

    Attributes:
        draining: It gets no more jobs, and stops when it has none.
        isolating: It runs one job alone, to see whether that one kills it.
    """

    def __init__(
        self, executor: Executor, setup: WorkerSetup, gateway: ModelGateway, events: SimpleQueue[Event]
    ) -> None:
        self.jobs: dict[int, Job[Any]] = {}
        self.draining = self.isolating = False
        self._gateway = gateway
        self._events = events
        self._cleanups: set[Cleanup] = set()
        self._calls: SimpleQueue[tuple[int, str, Request] | None] = SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._sending = threading.Lock()
        self._process = executor.start(partial(_serve, setup), setup.timeout, self._on_message)

    def assign(self, ticket: int, job: Job[Any]) -> None:
        self.jobs[ticket] = job
        self._send("job", ticket, job)

    def stop(self) -> str | None:
        """How the process ended, or None if it was lost with its host."""
        self._calls.put(None)
        return self._process.stop(not self.jobs, self._cleanups)

    def _on_message(self, message: bytes | None) -> None:
        payload: Any
        try:
            kind, ticket, payload = pickle.loads(message) if message else ("died", -1, None)
        except Exception as error:
            kind, ticket, payload = "failed", -1, f"cannot read a worker's result: {error!r}"
        if kind == "call":
            self._calls.put(payload)
            if not self._idle_threads.acquire(blocking=False):
                # A daemon, unlike an executor's thread, so that Ctrl-C need not wait for the model.
                threading.Thread(target=self._answer_calls, daemon=True).start()
        elif kind == "cleanup":
            self._cleanups.add(payload)
        else:
            self._events.put(Event(kind, self, ticket, payload))

    def _answer_calls(self) -> None:
        while call := self._calls.get():
            self._answer(*call)
            self._idle_threads.release()
        self._calls.put(None)  # for the next thread

    def _answer(self, number: int, job_id: str, request: Request) -> None:
        try:
            self._send("reply", number, self._gateway.call(job_id, request))
        except ModelError as error:
            self._send("reply", number, error)
        except Exception as error:
            self._gateway.stop(EnvrigError(str(error)))
            self._send("reply", number, None)

    def _send(self, *message: object) -> None:
        with self._sending:
            self._process.send(pickle.dumps(message))


def _serve(setup: WorkerSetup, pipe: Connection, crash_log: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    os.setpgid(0, 0)  # so that what a user's code starts ends with this process
    os.set_inheritable(pipe.fileno(), False)  # or a child of this process would hide its death
    process = _WorkerProcess(pipe, setup)
    with tracking_files(setup.local, partial(process.send, "access", -1)):
        process.serve(crash_log)


class _WorkerProcess:
    """The child's end. It runs jobs until told to stop, or until the parent is gone."""

    def __init__(self, pipe: Connection, setup: WorkerSetup) -> None:
        self._pipe = pipe
        self._setup = setup
        self._sending = threading.RLock()
        self._unsent: deque[bytes] = deque()
        self._env_lock = EnvLock()
        self._jobs: SimpleQueue[tuple[int, Job[Any]] | None] = SimpleQueue()
        self._call_numbers = itertools.count()
        self._replies: dict[int, SimpleQueue[Reply | ModelError | None]] = {}  # None: the run has stopped
        self._stopped: set[int] = set()  # the tickets of the jobs that this has cut short
        self._ticket_of: dict[int, int] = {}  # by thread

    def serve(self, crash_log: str) -> None:
        start_watchdog(self._env_lock, self._setup.timeout, crash_log, self._on_hang)
        threading.Thread(target=self._listen, daemon=True).start()
        others = [threading.Thread(target=self._run_jobs, daemon=True) for _ in range(self._setup.threads - 1)]
        for thread in others:
            thread.start()
        self._run_jobs()  # on the main thread, which signal handlers and some libraries insist on
        for thread in others:
            thread.join()
        if has_abandoned_threads():
            end_process()

    def _listen(self) -> None:
        try:
            while (message := self._pipe.recv()) is not None:
                kind, number, payload = message
                if kind == "job":
                    self._jobs.put((number, payload))
                else:
                    self._replies.pop(number).put(payload)
        except (EOFError, OSError):
            end_process()
        except Exception:
            traceback.print_exc()
            end_process()
        for _ in range(self._setup.threads):
            self._jobs.put(None)

    def _run_jobs(self) -> None:
        env = None
        while (work := self._jobs.get()) is not None:
            ticket, job = work
            self._ticket_of[threading.get_ident()] = ticket
            try:
                env = env or self._new_env()
                ask = partial(self._call_model, ticket, job, job.id, threading.get_ident())
                with logging_calls(ask, job.id), reading_as(job.ROLE):
                    result = job.run(env)
                self._finish("done", job.masked(result) if isinstance(job, CachedJob) else result)
            except BaseException:  # sys.exit() too, which would end this thread alone
                self._finish("failed" if env and not env.has_raised else "crashed", format_exception())
            if env and env.has_raised:
                # It may be beyond repair, and the next episode must not pay for that.
                with suppress(Exception):
                    env.close()
                env = None
        if env:
            env.close()

    def _call_model(self, ticket: int, job: Job[Any], job_id: str, job_thread: int, request: Request) -> Reply:
        request = replace(request, role=job.reports_as) if request.reported else request
        answer = self._replies[number := next(self._call_numbers)] = SimpleQueue()
        self.send("call", ticket, (number, job_id, request))
        with self._env_lock.not_timed(job_thread):  # an environment that waits for its Model does not hang
            reply = answer.get()
        if reply is None:
            self._stopped.add(ticket)
            raise EpisodeOver
        if isinstance(reply, ModelError):
            raise reply
        return reply

    def _new_env(self) -> LockedEnvironment:
        env = LockedEnvironment(self._setup.make_env, self._env_lock, self._setup.make_others)
        for cleanup in env.cleanups:
            self.send("cleanup", -1, cleanup)
        return env

    def _finish(self, kind: str, payload: object) -> None:
        ticket = self._ticket_of[threading.get_ident()]
        if has_abandoned_threads():
            self.send("drain", ticket, None)
        self.send("stopped" if ticket in self._stopped else kind, ticket, payload)  # which leaves no error episode
        del self._ticket_of[threading.get_ident()]

    def _on_hang(self, thread: int, reason: str) -> None:
        if thread in self._ticket_of:
            self.send("drain", -1, None)
            self.send("crashed", self._ticket_of[thread], reason)

    def send(self, kind: str, ticket: int, payload: object) -> None:
        """A finalizer that touches a file can call this again halfway through, and its message then waits its turn."""
        message = pickle.dumps((kind, ticket, payload))
        with self._sending:
            self._unsent.append(message)
            is_outermost = len(self._unsent) == 1
            while is_outermost and self._unsent:
                try:
                    self._pipe.send_bytes(self._unsent[0])
                finally:
                    self._unsent.popleft()
