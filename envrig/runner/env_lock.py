"""Lets one lane at a time into any environment of a process, since several corrupt each other otherwise."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from itertools import starmap
from typing import Any, NamedTuple, TypeVar

from envrig.core import Action, Environment, Observation, Task, Tool, Verdict
from envrig.runner.file_audit import env_reader, reading_as

_T = TypeVar("_T")


class Turn(NamedTuple):
    thread: int
    since: float


class EnvLock:
    def __init__(self) -> None:
        self._since: dict[int, float] = {}  # by thread
        self._lock = threading.Lock()

    @property
    def longest_inside(self) -> Turn | None:
        return min(starmap(Turn, self._since.copy().items()), key=lambda turn: turn.since, default=None)

    def let_through(self, alone: bool, method: Callable[..., _T], *arguments: object) -> _T:
        with self._lock if alone else nullcontext():
            self._since[threading.get_ident()] = time.monotonic()
            try:
                return method(*arguments)
            finally:
                del self._since[threading.get_ident()]


class LockedEnvironment(Environment):
    def __init__(
        self,
        make_env: Callable[[], Environment],
        env_lock: EnvLock,
        make_others: Mapping[str, Callable[[], Environment]] | None = None,
        name: str = "",
    ) -> None:
        self._reader = env_reader(name)
        self._env_lock = env_lock
        self._raised = False
        self._env = self._in_turn(make_env)
        self._others: dict[str, LockedEnvironment] = {
            other: LockedEnvironment(make, env_lock, name=other) for other, make in (make_others or {}).items()
        }
        self.replays_exactly, self.thread_safe = self._env.replays_exactly, self._env.thread_safe

    @property
    def has_raised(self) -> bool:
        return self._raised or any(other.has_raised for other in self._others.values())

    @property
    def all_aftercare(self) -> list[Callable[[], None]]:
        return [care for each in (self, *self._others.values()) if (care := each._env.aftercare())]

    def _in_turn(self, method: Callable[..., _T], *arguments: object) -> _T:
        try:
            with reading_as(self._reader):
                return self._env_lock.let_through(not self.thread_safe, method, *arguments)
        except BaseException:
            self._raised = True
            raise

    def tasks(self) -> list[Task]:
        return self._in_turn(self._env.tasks)

    def task(self, task_id: str) -> Task:
        return self._in_turn(self._env.task, task_id)

    def training_split(self) -> str:
        return self._in_turn(self._env.training_split)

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

    def solution(self) -> list[Action] | None:
        return self._in_turn(self._env.solution)

    def snapshot(self) -> object | None:
        return self._in_turn(self._env.snapshot)

    def restore(self, snapshot: Any) -> None:
        self._in_turn(self._env.restore, snapshot)

    def action_for(self, command: str) -> Action:
        return self._in_turn(self._env.action_for, command)

    def close(self) -> None:
        for other in self._others.values():
            other.close()
        self._in_turn(self._env.close)
