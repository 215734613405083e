"""Any Gymnasium environment whose actions are discrete or text."""

import inspect
import json
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from envrig import TEXT_TOOL, Action, Environment, EnvrigError, Observation, Task, Tool, Verdict
from envrig.core.rules import EpisodeStats, SuccessRule
from envrig.envs.checks.walks import fingerprint
from envrig.utils.errors import require_extra
from envrig.utils.identity import data_digest


class Gymnasium(Environment):
    """A task is a seed. Seeds that play alike count as one, so that no held-out task is also trained on.

    Args:
        id: What `gymnasium.make` takes, such as Taxi-v4, or module:Name-v0 for one that a module registers.
        success: The rule for success, such as `terminated and reward > 0`.
        goal: What the agent is asked to do.
        actions: A name for each discrete action, in order.
        kwargs: Further arguments of `gymnasium.make`.
        task_seeds: How many seeds to make tasks of.
    """

    def __init__(
        self,
        id: str = "",
        success: str = "",
        goal: str = "Earn as much reward as you can.",
        actions: list[str] | None = None,
        kwargs: dict[str, Any] | None = None,
        task_seeds: int = 100,
    ) -> None:
        require_extra("gymnasium", "the gymnasium bridge")
        self._make = partial(_make, id, kwargs or {})
        self._env = self._make()
        self._version = _source_version(type(self._env.unwrapped))
        self._names = _action_names(self._env.action_space, actions)
        self._rule, self._goal, self._seeds = SuccessRule(success), goal, task_seeds
        self._stats = EpisodeStats()

    def tasks(self) -> list[Task]:
        return self._distinct_tasks

    @cached_property
    def _distinct_tasks(self) -> list[Task]:
        distinct: dict[str, Task] = {}
        scratch = copy(self)  # this one may be in the middle of an episode
        scratch._env = self._make()
        with scratch:
            for seed in range(self._seeds):
                distinct.setdefault(fingerprint(scratch, f"seed-{seed}"), self.task(f"seed-{seed}"))
        return list(distinct.values())

    def task(self, task_id: str) -> Task:
        if not (task_id.startswith("seed-") and task_id[5:].isdecimal()):
            raise EnvrigError(f"there is no task '{task_id}'. The ids are seed-0, seed-1, and so on.")
        return Task(task_id, self._goal, version=self._version)

    def tools(self) -> list[Tool]:
        return [TEXT_TOOL]

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        self._stats = EpisodeStats()
        return self._observe(*self._env.reset(seed=int(self.task(task_id).id[5:])))

    def step(self, action: Action) -> Observation:
        if (command := action.command) is None or (self._names and command not in self._names):
            problem = f"Call do, with {f'one of {self._names}' if self._names else 'a command'} as its text."
            return Observation(problem, self._listed(), error=problem)
        sent = int(self._env.action_space.start) + self._names.index(command) if self._names else command
        observation, reward, terminated, truncated, info = self._env.step(sent)
        self._stats.add(float(reward))
        self._stats.terminated, self._stats.truncated = bool(terminated), bool(truncated)
        return self._observe(observation, info)

    def verdict(self) -> Verdict:
        return self._rule.verdict(self._stats)

    def state(self) -> dict[str, Any]:
        """`observation`: the environment's latest one, as plain data."""
        return {"observation": self._stats.observation}

    def close(self) -> None:
        self._env.close()

    def describe(self, observation: Any, info: dict[str, Any]) -> str:
        """What the agent reads. A subclass can put an observation in its own words."""
        if isinstance(observation, str):
            return observation
        picture = self._env.render() if self._env.render_mode == "ansi" else ""
        return f"{picture}\nObservation: {json.dumps(observation)}".strip()

    def _observe(self, observation: Any, info: dict[str, Any]) -> Observation:
        stats = self._stats
        stats.observation, stats.info = to_jsonable_python((observation, info), fallback=_plain, inf_nan_mode="null")
        text = self.describe(stats.observation, stats.info)
        return Observation(text, self._listed(), done=stats.terminated or stats.truncated)

    def _listed(self) -> list[str] | None:
        info = self._stats.info
        if not self._names:
            return info.get("actions") or info.get("admissible_commands")
        mask = info.get("action_mask") or [True] * len(self._names)
        return [name for name, allowed in zip(self._names, mask, strict=True) if allowed]


def _source_version(kind: type) -> str:
    """An id may name other rules after an upgrade of the package that registers it."""
    with suppress(TypeError, OSError):  # it was not defined in a file
        return data_digest(Path(inspect.getfile(kind)))
    return ""


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else type(value).__name__


def _make(env_id: str, kwargs: dict[str, Any]) -> Any:
    import gymnasium

    if not env_id:
        raise EnvrigError("set env.id to the Gymnasium environment's id, such as Taxi-v4.")
    try:
        env = gymnasium.make(env_id, **kwargs)
        if "ansi" in env.metadata.get("render_modes", ()) and "render_mode" not in kwargs:
            env.close()
            env = gymnasium.make(env_id, render_mode="ansi", **kwargs)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise EnvrigError(f"Gymnasium cannot make '{env_id}'. Check env.id and env.kwargs: {error}") from error
    return env


def _action_names(space: Any, given: list[str] | None) -> list[str]:
    """Empty where actions are free text."""
    from gymnasium.spaces import Discrete, Text

    if isinstance(space, Text):
        return []
    if not isinstance(space, Discrete):
        raise EnvrigError(f"the action space is {space}, and only Discrete and Text can be played.")
    names = [str(name) for name in given or range(space.start, space.start + space.n)]
    if not len(names) == len(set(names)) == space.n:
        raise EnvrigError(f"env.actions must be a list of {space.n} different names, one for each action.")
    return names
