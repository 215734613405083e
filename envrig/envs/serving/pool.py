"""A pool of wrapped tasks, played one episode at a time by someone else's loop."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple

from envrig.core import Action, Chain, Environment, Observation, WrappedEnvironment, Wrapper, wrap
from envrig.utils.errors import EnvrigError


class Turn(NamedTuple):
    """The reward is the bare verifier's score at the end, and 0 before."""

    text: str
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def pool_of(entries: Sequence[Wrapper | str], training: Sequence[str]) -> list[Wrapper]:
    """A task's id stands for the task as it is. All must be among `training`."""
    pool = [Wrapper(task_id=each, layers=[]) if isinstance(each, str) else each for each in entries]
    if not (pool and training):
        raise EnvrigError("the pool has no training task.")
    pool = [each.model_copy(update={"task_id": each.task_id or training[0]}) for each in pool]
    for wrapper in pool:
        chained = [layer.task_id for layer in wrapper.layers if isinstance(layer, Chain) and not layer.env]
        if stray := {wrapper.task_id, *chained}.difference(training):
            raise EnvrigError(f"'{stray.pop()}' is no training task, and a pool holds no other.")
    return pool


class PoolPlayer:
    def __init__(self, env: Environment, pool: Sequence[Wrapper], max_steps: int) -> None:
        self._env = env
        self._pool = pool
        self._max_steps = max_steps
        self._playing: WrappedEnvironment | None = None
        self.steps = 0

    def reset(self, seed: int, index: int | None = None, task_id: str | None = None) -> Turn:
        """Start the entry at `index`, one of those for `task_id`, or else any. The seed picks among several."""
        fitting = [at for at, each in enumerate(self._pool) if index in (None, at) and task_id in (None, each.task_id)]
        if not fitting:
            raise EnvrigError(f"none of the pool's {len(self._pool)} entries has index={index} and task_id={task_id}.")
        self._stop()
        chosen = random.Random(seed).choice(fitting)
        wrapper, self.steps = self._pool[chosen], 0
        self._playing = wrap(self._env, wrapper)
        with self._ending_at_a_fault():
            seen = self._playing.reset(str(wrapper.task_id), seed)
            goal, tools = self._playing.playing.goal, [asdict(tool) for tool in self._playing.tools()]
            turn = self._turn(self._playing, seen)
        text = turn.text if goal in turn.text else f"{goal}\n\n{turn.text}"
        return turn._replace(text=text, info=turn.info | {"index": chosen, "tools": tools})

    def step(self, action: Action | str) -> Turn:
        if self._playing is None:
            raise EnvrigError("no episode is running. Call reset first.")
        self.steps += 1
        with self._ending_at_a_fault():
            return self._turn(self._playing, self._playing.step(action))

    def close(self) -> None:
        self._stop()
        self._env.close()

    @contextmanager
    def _ending_at_a_fault(self) -> Iterator[None]:
        """A client that played on would get a reward that blames its agent for the fault."""
        try:
            yield
        except Exception:
            self._stop()
            raise

    def _turn(self, playing: WrappedEnvironment, seen: Observation) -> Turn:
        info = {"task_id": playing.playing.id, "goal": playing.playing.goal}
        details: dict[str, Any] = info | {"actions": seen.actions, "data": seen.data, "error": seen.error}
        truncated = not seen.done and self.steps >= self._max_steps
        if not (seen.done or truncated):
            return Turn(seen.text, 0.0, False, False, details)
        verdict = playing.verdict()
        self._stop()
        return Turn(seen.text, verdict.score, seen.done, truncated, details | {"success": verdict.success})

    def _stop(self) -> None:
        if self._playing:
            self._playing.stop()
        self._playing = None
