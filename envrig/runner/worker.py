"""Inside a worker process: lanes that each run one job at a time, on a thread and an environment of their own."""

import itertools
import os
import pickle
import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, TypeVar

from envrig.core import Environment
from envrig.core.calls import Reply, Request
from envrig.core.supervision import has_abandoned_threads
from envrig.runner.env_lock import EnvLock, LockedEnvironment
from envrig.runner.file_audit import Access, reading_as, watching
from envrig.runner.jobs import Job
from envrig.runner.local_files import LocalFiles
from envrig.runner.watchdog import end_process, start_watchdog
from envrig.utils.errors import format_exception

_T = TypeVar("_T")


@dataclass(frozen=True)
class WorkerSetup:
    make_env: Callable[[], Environment]
    threads_per_worker: int
    timeout: float
    make_others: Mapping[str, Callable[[], Environment]]
    local: LocalFiles | None = None


def serve(setup: WorkerSetup, pipe: Connection, crash_log: str) -> None:
    """Run jobs from `pipe` until told to stop, or until the parent is gone. A sudden death is told in `last_words`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    os.setpgid(0, 0)  # so that what a user's code starts ends with this process
    os.set_inheritable(pipe.fileno(), False)  # or a child of this process would hide its death
    worker = _Worker(pipe, setup)
    with watching(setup.local, worker.tell):
        worker.serve(crash_log)


class _Worker:
    def __init__(self, pipe: Connection, setup: WorkerSetup) -> None:
        self._pipe = pipe
        self._setup = setup
        self._sending = threading.RLock()
        self._unsent: deque[bytes] = deque()
        self._env_lock = EnvLock()
        self._jobs: SimpleQueue[tuple[int, Job[Any]] | None] = SimpleQueue()
        self._replies: dict[int, SimpleQueue[Reply | Exception]] = {}
        self._ticket_of: dict[int, int] = {}  # by thread

    def serve(self, crash_log: str) -> None:
        start_watchdog(self._env_lock, self._setup.timeout, crash_log, self._blame)
        threading.Thread(target=self._listen, daemon=True).start()
        others = [threading.Thread(target=self._lane, daemon=True) for _ in range(self._setup.threads_per_worker - 1)]
        for thread in others:
            thread.start()
        self._lane()  # on the main thread, which signal handlers and some libraries insist on
        for thread in others:
            thread.join()
        if has_abandoned_threads():
            end_process()

    def _listen(self) -> None:
        try:
            while (message := self._pipe.recv()) is not None:
                kind, ticket, payload = message
                if kind == "job":
                    self._jobs.put((ticket, payload))
                else:
                    self._replies[ticket].put(payload)
        except (EOFError, OSError):
            end_process()
        except Exception:
            traceback.print_exc()
            end_process()
        for _ in range(self._setup.threads_per_worker):
            self._jobs.put(None)

    def _lane(self) -> None:
        env = None
        while (work := self._jobs.get()) is not None:
            ticket, job = work
            self._ticket_of[threading.get_ident()] = ticket
            try:
                env = env or self._new_env()
                self._finish("done", self._run(ticket, job, env))
            except BaseException:  # sys.exit() too, which would end this thread alone
                self._finish("failed" if env and not env.has_raised else "broke", format_exception())
            if env and env.has_raised:
                # It may be beyond repair, and the next episode must not pay for that.
                with suppress(Exception):
                    env.close()
                env = None
        if env:
            env.close()

    def _new_env(self) -> LockedEnvironment:
        env = LockedEnvironment(self._setup.make_env, self._env_lock, self._setup.make_others)
        for care in env.all_aftercare:
            self.send("aftercare", -1, care)
        return env

    def _run(self, ticket: int, job: Job[_T], env: Environment) -> _T:
        replies = self._replies[ticket] = SimpleQueue()
        calls = itertools.count()

        def ask(request: Request) -> Reply:
            self.send("ask", ticket, (next(calls), request))
            reply = replies.get()
            if isinstance(reply, Exception):
                raise reply
            return reply

        try:
            with reading_as(job.ROLE):
                return job.masked(job.run(env, ask))
        finally:
            del self._replies[ticket]

    def _finish(self, kind: str, payload: object) -> None:
        ticket = self._ticket_of[threading.get_ident()]
        if has_abandoned_threads():
            self.send("spent", ticket, None)
        self.send(kind, ticket, payload)
        del self._ticket_of[threading.get_ident()]

    def _blame(self, thread: int, reason: str) -> None:
        if thread in self._ticket_of:
            self.send("spent", -1, None)
            self.send("broke", self._ticket_of[thread], reason)

    def tell(self, access: Access) -> None:
        self.send("access", -1, access)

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
