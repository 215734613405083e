"""Lets one thread at a time into any environment of a process, since several corrupt each other otherwise."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from envrig.core import Environment
from envrig.runner.file_audit import env_reader, reading_as

_T = TypeVar("_T")


class EnvLock:
    """It also times each thread's call into an environment."""

    def __init__(self) -> None:
        self._entered: dict[int, float] = {}  # by thread
        self._not_timed: list[int] = []
        self._restarted: dict[int, float] = {}
        self._lock = threading.Lock()

    def run(self, alone: bool, method: Callable[[], _T]) -> _T:
        with self._lock if alone else nullcontext():
            self._entered[threading.get_ident()] = time.monotonic()
            try:
                return method()
            finally:
                del self._entered[threading.get_ident()]

    def thread_inside_for(self, seconds: float) -> int | None:
        deadline = time.monotonic() - seconds
        for thread, since in self._entered.copy().items():
            if thread not in self._not_timed and max(since, self._restarted.get(thread, 0)) < deadline:
                return thread
        return None

    @contextmanager
    def not_timed(self, thread: int) -> Iterator[None]:
        self._not_timed.append(thread)
        try:
            yield
        finally:
            self._restarted[thread] = time.monotonic()
            self._not_timed.remove(thread)


def _locked(name: str) -> Any:
    return lambda self, *arguments, **named: self._run(partial(getattr(self._env, name), *arguments, **named))


class LockedEnvironment(Environment):
    tasks, task, training_split = _locked("tasks"), _locked("task"), _locked("training_split")
    tools, action_for, state = _locked("tools"), _locked("action_for"), _locked("state")
    reset, step, verdict, solution = _locked("reset"), _locked("step"), _locked("verdict"), _locked("solution")
    snapshot, restore = _locked("snapshot"), _locked("restore")

    def __init__(
        self,
        make_env: Callable[[], Environment],
        lock: EnvLock,
        make_others: Mapping[str, Callable[[], Environment]] | None = None,
        name: str = "",
    ) -> None:
        self._reader = env_reader(name)
        self._lock = lock
        self._raised = False
        self._env = self._run(make_env)
        self._others: dict[str, LockedEnvironment] = {
            other: LockedEnvironment(make, lock, name=other) for other, make in (make_others or {}).items()
        }
        self.replays_exactly, self.thread_safe = self._env.replays_exactly, self._env.thread_safe
        self.one_at_a_time = self._env.one_at_a_time

    @property
    def instructions(self) -> str:  # type: ignore[override]
        return self._run(lambda: self._env.instructions)

    @property
    def has_user(self) -> bool:  # type: ignore[override]
        return self._env.has_user

    @property
    def has_raised(self) -> bool:
        return self._raised or any(other.has_raised for other in self._others.values())

    @property
    def cleanups(self) -> list[Callable[[], None]]:
        return [cleanup for each in (self, *self._others.values()) if (cleanup := each._env.aftercare())]

    def close(self) -> None:
        for other in self._others.values():
            other.close()
        self._run(self._env.close)

    def _run(self, method: Callable[[], _T]) -> _T:
        try:
            with reading_as(self._reader):
                return self._lock.run(not self.thread_safe, method)
        except BaseException:
            self._raised = True
            raise
