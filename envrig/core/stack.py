"""Layers at work. An action travels inward through the stack, and its Step is built on the way out."""

from contextlib import ExitStack, closing
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from typing import Any

from envrig.core.hooks import Hooks
from envrig.core.interface import Action, Environment, Observation, Verdict
from envrig.core.plain import plain_observation, require_plain
from envrig.core.records import Step, unmasked
from envrig.utils.identity import seed_from


class Bare:
    """The bottom of a stack: one task of an environment, untouched."""

    def __init__(self, env: Environment, task_id: str, part: int) -> None:
        self.env = env
        self.task = env.task(task_id)
        self.part = part
        self._said: list[Observation] = []

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        """The opening, and the steps that Stages took."""
        self._said = [plain_observation(self.env.reset(self.task.id, seed))]
        return Step(env_observation=self._said[0]), []

    def step(self, action: Action) -> Step:
        self._said.append(plain_observation(self.env.step(action)))
        return Step(action, action, self._said[-1], part=self.part)

    def unmasked(self, stored: Action) -> Action:
        return unmasked(stored, self.task.goal, self._said)

    def verdict(self) -> Verdict:
        if not isinstance(verdict := self.env.verdict(), Verdict):
            raise TypeError(f"verdict() must return an envrig.Verdict, such as Verdict.of(True), not {verdict!r:.60}")
        require_plain(verdict.details, "a verdict's details")
        return verdict

    def active(self) -> "Bare":
        """The task that is being played now."""
        return self

    def stop(self) -> None:
        pass


class Level:
    """A layer on top of `inner`. It passes on whatever a subclass leaves alone."""

    def __init__(self, inner: "Bare | Level", name: str) -> None:
        self.inner = inner
        self.name = name

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        return self.inner.start(seed)

    def step(self, action: Action) -> Step:
        return self.inner.step(action)

    def verdict(self) -> Verdict:
        return self.inner.verdict()

    def active(self) -> Bare:
        return self.inner.active()

    def stop(self) -> None:
        self.inner.stop()

    def _signed(self, step: Step, **changes: Any) -> Step:
        return replace(step, changed_by=tuple(dict.fromkeys((*step.changed_by, self.name))), **changes)


class Staged(Level):
    acting = ContextVar("acting", default=False)  # tells a bridge that an action is not the agent's

    def __init__(self, inner: Bare | Level, name: str, actions: list[Action]) -> None:
        super().__init__(inner, name)
        self._actions = actions

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        opening, staged = self.inner.start(seed)
        introduction, now, task = opening.observation, opening.observation, self.active()
        taken, had_effect = [], False
        for action in self._actions:
            if now.done:
                break
            before = now.actions, deepcopy(task.env.state())
            step = self._act(action)
            taken.append(self._signed(step, action=None))
            now = step.observation
            if self.active() is not task:
                introduction, task, had_effect = now, self.active(), True
            # Where a bridge publishes no state, any action that ran may have done something.
            unknown = not before[1] and step.env_action is not None and not now.error
            had_effect |= now.done or unknown or (now.actions, task.env.state()) != before
        if not had_effect:
            return opening, staged + taken
        # The introduction is often the only place where the task is stated.
        text = now.text if now is introduction else f"{introduction.text}\n\n{now.text}"
        return self._signed(opening, altered=replace(now, text=text)), staged + taken

    def _act(self, action: Action) -> Step:
        earlier = self.acting.set(True)
        try:
            return self.inner.step(self.active().unmasked(action))
        finally:
            self.acting.reset(earlier)


class Contracted(Level):
    _hooks: Hooks
    _listed: list[str] | None  # a blocked action leaves the admissible commands as they were

    def __init__(self, inner: Bare | Level, name: str, code: str) -> None:
        super().__init__(inner, name)
        self._code = code
        self._exit = ExitStack()

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        hooks = Hooks(self.name, self._code, seed_from(seed, self.name), lambda: self.active().env.state())
        self._hooks = self._exit.enter_context(closing(hooks))
        opening, staged = self.inner.start(seed)
        self._listed = opening.observation.actions
        return self._showing(opening, opening.observation), staged

    def step(self, action: Action) -> Step:
        allowed = self._hooks.filter_action(action)
        if isinstance(allowed, str):
            answer = Observation(allowed, self._listed, error=allowed)
            return self._showing(Step(action, altered=answer, changed_by=(self.name,), part=self.active().part), answer)
        step = self.inner.step(allowed)
        self._listed = step.observation.actions
        if allowed != action:
            step = self._signed(step, action=action)
        return self._showing(step, self._hooks.modify_transition(allowed, step.observation))

    def stop(self) -> None:
        self._exit.close()
        self.inner.stop()

    def _showing(self, step: Step, observation: Observation) -> Step:
        shown = self._hooks.filter_observation(observation)
        return step if shown == step.observation else self._signed(step, altered=shown)


class Chained(Level):
    def __init__(self, inner: Bare | Level, name: str, then: Bare) -> None:
        super().__init__(inner, name)
        self._then = then
        self._seed = 0
        self._earlier: tuple[Verdict, ...] = ()

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        self._seed = seed
        opening, staged = self.inner.start(seed)
        return self._hand_over_if_done(opening), staged

    def step(self, action: Action) -> Step:
        if self._earlier:
            return self._then.step(action)
        return self._hand_over_if_done(self.inner.step(action))

    def verdict(self) -> Verdict:
        if self._earlier:
            parts = (*self._earlier, *_parts(self._then.verdict()))
        else:
            parts = (*_parts(self.inner.verdict()), Verdict(False, 0.0))
        return Verdict(all(part.success for part in parts), sum(part.score for part in parts) / len(parts), parts)

    def active(self) -> Bare:
        return self._then if self._earlier else self.inner.active()

    def _hand_over_if_done(self, step: Step) -> Step:
        if not step.observation.done:
            return step
        # Graded before the reset, since both tasks may share one environment.
        self._earlier = _parts(self.inner.verdict())
        opening = self._then.start(self._seed)[0].observation
        text = f"{step.observation.text}\n\nThat task has ended. The next one begins.\n\n{opening.text}"
        return self._signed(step, altered=replace(opening, text=text))


def _parts(verdict: Verdict) -> tuple[Verdict, ...]:
    return verdict.parts or (verdict,)
