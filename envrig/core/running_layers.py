"""Layers at work in one episode. An action travels inward through them, and its Step is built on the way out."""

from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from envrig.core.hooks import Hooks
from envrig.core.interface import SAY_TOOL, Action, Environment, Observation, Tool, Verdict
from envrig.core.plain import plain_observation, require_plain
from envrig.core.records import Step, unmasked
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import seed_from

in_stage = ContextVar("in_stage", default=False)  # tells a bridge that an action is a Stage's, and not the agent's


class BareTask:
    """The bottom of a stack: one task of a bridge, with what the bridge returns checked."""

    def __init__(self, env: Environment, task_id: str, part: int) -> None:
        self.env = env
        self.task = env.task(task_id)
        self.part = part
        self._observations: list[Observation] = []

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        """The opening, and the steps that Stages took."""
        self._observations = [plain_observation(self.env.reset(self.task.id, seed))]
        if self.env.has_user and not any(map(_takes_speech, self.env.tools())):
            raise EnvrigError(
                "an environment that sets has_user needs the tool `say(text: str)`, which answers as them."
            )
        return Step(env_observation=self._observations[0]), []

    def step(self, action: Action) -> Step:
        self._observations.append(plain_observation(self.env.step(action)))
        return Step(action, action, self._observations[-1], part=self.part)

    def unmasked(self, stored: Action) -> Action:
        return unmasked(stored, self.task.goal, self._observations)

    def verdict(self) -> Verdict:
        if not isinstance(verdict := self.env.verdict(), Verdict):
            raise TypeError(f"verdict() must return an envrig.Verdict, such as Verdict.of(True), not {verdict!r:.60}")
        require_plain(verdict.details, "a verdict's details")
        return verdict

    def active(self) -> "BareTask":
        """The task that is being played now."""
        return self

    def stop(self) -> None:
        pass


@dataclass
class RunningLayer:
    """A layer on top of `inner`, for one episode. It passes on whatever a subclass leaves alone."""

    inner: "BareTask | RunningLayer"
    name: str

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        return self.inner.start(seed)

    def step(self, action: Action) -> Step:
        return self.inner.step(action)

    def verdict(self) -> Verdict:
        return self.inner.verdict()

    def active(self) -> BareTask:
        return self.inner.active()

    def stop(self) -> None:
        self.inner.stop()

    def _changed(self, step: Step, **changes: Any) -> Step:
        """The step with these changes, and with this layer in its `changed_by`."""
        return replace(step, changed_by=tuple(dict.fromkeys((*step.changed_by, self.name))), **changes)


@dataclass
class RunningStage(RunningLayer):
    actions: list[Action]

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        opening, staged = self.inner.start(seed)
        introduction, now, task = opening.observation, opening.observation, self.active()
        had_effect, first = False, len(staged)
        for action in self.actions:
            if now.done:
                break
            listed, state = now.actions, deepcopy(task.env.state())
            step = self._replay(action)
            staged.append(self._changed(step, action=None))
            now = step.observation
            if self.active() is not task:
                introduction, task, had_effect, first = now, self.active(), True, len(staged)
            # Where a bridge publishes no state, any action that ran may have done something.
            unknown = not state and step.env_action is not None and not now.error
            spoke = task.env.has_user and action.speech is not None and not now.error
            had_effect |= now.done or unknown or spoke or (now.actions, task.env.state()) != (listed, state)
        if not had_effect:
            return opening, staged
        # The introduction is often the only place where the task is stated.
        later = map(_exchange, staged[first:]) if task.env.has_user else [now.text] * (now is not introduction)
        text = "\n\n".join([introduction.text, *later])
        return self._changed(opening, altered=replace(now, text=text)), staged

    def _replay(self, action: Action) -> Step:
        token = in_stage.set(True)
        try:
            return self.inner.step(self.active().unmasked(action))
        finally:
            in_stage.reset(token)


@dataclass
class RunningContract(RunningLayer):
    code: str
    hooks: Hooks | None = None
    listed: list[str] | None = None  # a blocked action leaves the admissible commands as they were

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        self.hooks = Hooks(self.name, self.code, seed_from(seed, self.name), lambda: self.active().env.state())
        opening, staged = self.inner.start(seed)
        self.listed = opening.observation.actions
        return self._showing(opening, self.hooks.filter_observation(opening.observation)), staged

    def step(self, action: Action) -> Step:
        assert self.hooks
        passed = self.hooks.before_step(action, self.listed)
        if isinstance(passed, Observation):
            return Step(action, altered=passed, changed_by=(self.name,), part=self.active().part)
        step = self.inner.step(passed)
        self.listed = step.observation.actions
        if passed != action:
            step = self._changed(step, action=action)
        return self._showing(step, self.hooks.after_step(passed, step.observation))

    def stop(self) -> None:
        if self.hooks:
            self.hooks.close()
        self.inner.stop()

    def _showing(self, step: Step, shown: Observation) -> Step:
        return step if shown == step.observation else self._changed(step, altered=shown)


@dataclass
class RunningChain(RunningLayer):
    next_task: BareTask
    seed: int = 0
    earlier: tuple[Verdict, ...] = ()  # of the tasks inside, once they have ended

    def start(self, seed: int) -> tuple[Step, list[Step]]:
        self.seed = seed
        opening, staged = self.inner.start(seed)
        return self._hand_over_if_done(opening), staged

    def step(self, action: Action) -> Step:
        if self.earlier:
            return self.next_task.step(action)
        return self._hand_over_if_done(self.inner.step(action))

    def verdict(self) -> Verdict:
        if self.earlier:
            parts = (*self.earlier, *_parts(self.next_task.verdict()))
        else:
            parts = (*_parts(self.inner.verdict()), Verdict(False, 0.0))
        score = sum(part.score for part in parts) / len(parts)
        return Verdict(all(part.success for part in parts), score, parts, feedback=parts[0].feedback)

    def active(self) -> BareTask:
        return self.next_task if self.earlier else self.inner.active()

    def _hand_over_if_done(self, step: Step) -> Step:
        if not step.observation.done:
            return step
        # Graded before the reset, since both tasks may share one environment.
        self.earlier = _parts(self.inner.verdict())
        opening = self.next_task.start(self.seed)[0].observation
        text = f"{step.observation.text}\n\nThat task has ended. The next one begins.\n\n{opening.text}"
        return self._changed(step, altered=replace(opening, text=text))


def _takes_speech(tool: Tool) -> bool:
    return tool.name == SAY_TOOL.name and list(tool.parameters.get("properties", ())) == ["text"]


def _exchange(step: Step) -> str:
    """A Stage's step in a conversation. The agent has to know all that the user has heard and said."""
    action, answer = step.env_action, step.observation.text
    if action and action.speech is not None:
        return f"[You said] {action.speech}\n\n[The user said] {answer}"
    return f"[You called] {action}\n\n[The result] {answer}" if action else answer


def _parts(verdict: Verdict) -> tuple[Verdict, ...]:
    return verdict.parts or (verdict,)
