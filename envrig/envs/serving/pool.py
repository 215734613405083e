"""A pool of wrapped tasks, played one episode at a time by someone else's loop."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Protocol

from envrig.core import Action, Chain, Environment, Episode, Session, Verdict, Wrapper, wrap
from envrig.core.layers import Variant
from envrig.core.staged import staged_in
from envrig.core.supervision import Clock, EpisodeOver
from envrig.utils.errors import EnvrigError, LayerError


class StepResult(NamedTuple):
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


class Pool(Protocol):
    entries: Sequence[Wrapper]

    def choose(self, seed: int, among: Sequence[int]) -> Variant: ...

    def record(self, variant: Variant, episode: Episode) -> None: ...


@dataclass
class FixedPool:
    entries: Sequence[Wrapper]
    max_steps: int

    def choose(self, seed: int, among: Sequence[int]) -> Variant:
        return Variant(index := random.Random(seed).choice(among), self.entries[index], self.max_steps)

    def record(self, variant: Variant, episode: Episode) -> None:
        """No outcome changes it."""


class PoolRunner:
    """Runs each episode in a Session, and reports its steps as Gymnasium does."""

    def __init__(self, env: Environment, pool: Pool) -> None:
        self._env = env
        self._pool = pool
        self._wrapped = wrap(env)
        self._session: Session | None = None

    def reset(self, seed: int, index: int | None = None, task_id: str | None = None) -> StepResult:
        """Start the entry at `index`, one of those for `task_id`, or else any. The seed picks among several."""
        entries = self._pool.entries
        matches = [at for at, each in enumerate(entries) if index in (None, at) and task_id in (None, each.task_id)]
        if not matches:
            raise EnvrigError(f"none of the pool's {len(entries)} entries has index={index} and task_id={task_id}.")
        self._abandon()
        self._variant = variant = self._pool.choose(seed, matches)
        self._wrapped = wrap(self._env, variant.wrapper)
        with self._stop_on_error():
            self._wrapped.reset(str(variant.wrapper.task_id), seed)
            self._session = session = Session(self._wrapped, variant.max_steps, (), seed, None, Clock())
            tools, instructions = [asdict(tool) for tool in session.tools], session.instructions
            staged = None if variant.wrapper.harder else staged_in(session)
            result = self._result(session)
        text = result.text if session.goal in result.text else f"{session.goal}\n\n{result.text}"
        text = f"{instructions}\n\n{text}" if instructions else text
        turns = [("", staged.opening), *staged.steps] if staged else []
        steps = [{"action": str(action), "text": seen.text} for action, seen in turns]
        return result._replace(text=text, info=result.info | {"index": variant.index, "tools": tools, "staged": steps})

    def step(self, action: Action | str) -> StepResult:
        if self._session is None:
            raise EnvrigError("no episode is running. Call reset first.")
        with self._stop_on_error():
            self._session.step(action)
            return self._result(self._session)

    def close(self) -> None:
        self._abandon()
        self._env.close()

    def _result(self, session: Session) -> StepResult:
        seen, task = session.observation, self._wrapped.playing
        info = {"task_id": task.id, "goal": task.goal, "actions": seen.actions, "data": seen.data, "error": seen.error}
        if not session.done:
            return StepResult(seen.text, 0.0, False, False, info)
        verdict = self._wrapped.verdict()
        self._record(steps=tuple(self._wrapped.steps), verdict=verdict, ending=session.ending)
        self._stop()
        return StepResult(seen.text, verdict.score, seen.done, not seen.done, info | {"success": verdict.success})

    @contextmanager
    def _stop_on_error(self) -> Iterator[None]:
        """A client that played on would get a reward that blames its agent for the error."""
        try:
            yield
        except (Exception, EpisodeOver) as error:
            self._stop()
            cause = isinstance(error, EpisodeOver) and error.__cause__  # what the environment or a layer raised
            self._record(error=str(cause or error), layer_fault=isinstance(cause or error, LayerError))
            if cause:
                raise cause from cause.__cause__
            raise

    def _abandon(self) -> None:
        """A client that leaves an episode gets no reward for it, so that is a loss."""
        if self._session:
            self._record(steps=tuple(self._wrapped.steps), verdict=Verdict.of(False), ending="gave_up")
        self._stop()

    def _record(self, **outcome: Any) -> None:
        self._pool.record(self._variant, Episode(str(self._variant.wrapper.task_id), "", **outcome))

    def _stop(self) -> None:
        self._wrapped.stop()
        self._session = None
