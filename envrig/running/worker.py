"""Inside a worker process: lanes that each run one job at a time, on a thread and an environment of their own."""

import itertools
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, TypeVar

from envrig.core.interface import Action, Environment, Observation, Task, Tool, Verdict
from envrig.core.model import Reply, Request
from envrig.errors import EnvrigError
from envrig.running.jobs import Job

_T = TypeVar("_T")


def serve(pipe: Connection, make_env: Callable[[], Environment], lanes: int) -> None:
    """Run jobs from `pipe` until told to stop, or until the parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    _Worker(pipe, make_env).serve(lanes)


class _Worker:
    def __init__(self, pipe: Connection, make_env: Callable[[], Environment]) -> None:
        self._pipe = pipe
        self._make_env = make_env
        self._sending = threading.Lock()
        self._using_env = threading.Lock()
        self._jobs: SimpleQueue[tuple[int, Job[Any]] | None] = SimpleQueue()
        self._replies: dict[int, SimpleQueue[Reply | Exception]] = {}

    def serve(self, lanes: int) -> None:
        threading.Thread(target=self._listen, args=(lanes,), daemon=True).start()
        others = [threading.Thread(target=self._lane, daemon=True) for _ in range(lanes - 1)]
        for thread in others:
            thread.start()
        self._lane()  # on the main thread, which signal handlers and some libraries insist on
        for thread in others:
            thread.join()

    def _listen(self, lanes: int) -> None:
        try:
            while (message := self._pipe.recv()) is not None:
                kind, ticket, payload = message
                if kind == "job":
                    self._jobs.put((ticket, payload))
                else:
                    self._replies[ticket].put(payload)
        except (EOFError, OSError):
            os._exit(1)
        except Exception:
            traceback.print_exc()
            os._exit(1)
        for _ in range(lanes):
            self._jobs.put(None)

    def _lane(self) -> None:
        env = None
        while (work := self._jobs.get()) is not None:
            ticket, job = work
            try:
                env = env or _TakingTurns(self._make_env, self._using_env)
                self._send("done", ticket, self._run(ticket, job, env))
            except EnvrigError as error:
                self._send("failed", ticket, str(error))
            except Exception:
                self._send("failed", ticket, traceback.format_exc())
            except BaseException:
                # sys.exit() would end this thread alone, and leave the parent waiting.
                traceback.print_exc()
                os._exit(1)
            if env and env.has_raised:
                # It may be beyond repair, and the next episode must not pay for that.
                with suppress(Exception):
                    env.close()
                env = None
        if env:
            env.close()

    def _run(self, ticket: int, job: Job[_T], env: Environment) -> _T:
        replies = self._replies[ticket] = SimpleQueue()
        calls = itertools.count()

        def ask(request: Request) -> Reply:
            self._send("ask", ticket, (next(calls), request))
            reply = replies.get()
            if isinstance(reply, Exception):
                raise reply
            return reply

        try:
            return job.run(env, ask)
        finally:
            del self._replies[ticket]

    def _send(self, kind: str, ticket: int, payload: object) -> None:
        with self._sending:
            self._pipe.send((kind, ticket, payload))


class _TakingTurns(Environment):
    """Lets one lane at a time into any environment of the process, since several corrupt each other otherwise."""

    def __init__(self, make_env: Callable[[], Environment], lock: AbstractContextManager[object]) -> None:
        self._lock = lock
        self.has_raised = False
        self._env = self._in_turn(make_env)
        self.replays_exactly = self._env.replays_exactly

    def _in_turn(self, method: Callable[..., _T], *arguments: object) -> _T:
        with self._lock:
            try:
                return method(*arguments)
            except Exception:
                self.has_raised = True
                raise

    def tasks(self) -> list[Task]:
        return self._in_turn(self._env.tasks)

    def task(self, task_id: str) -> Task:
        return self._in_turn(self._env.task, task_id)

    def tools(self) -> list[Tool]:
        return self._in_turn(self._env.tools)

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        return self._in_turn(self._env.reset, task_id, seed)

    def step(self, action: Action) -> Observation:
        return self._in_turn(self._env.step, action)

    def verdict(self) -> Verdict:
        return self._in_turn(self._env.verdict)

    def state(self) -> dict[str, Any]:
        return self._in_turn(self._env.state)

    def action_for(self, command: str) -> Action:
        return self._in_turn(self._env.action_for, command)

    def close(self) -> None:
        self._in_turn(self._env.close)
