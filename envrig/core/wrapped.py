"""An environment with layers on it. An action travels inward through them, and its Step is built on the way out."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from envrig.core.hooks import Hooks
from envrig.core.interface import SAY_TOOL, Action, Environment, Observation, Task, Tool, Verdict
from envrig.core.layers import Chain, Contract, Layer, Stage, Wrapper
from envrig.core.plain import plain_observation, require_plain
from envrig.core.records import Step, unmasked
from envrig.utils.errors import EnvrigError, LayerError, suggest
from envrig.utils.identity import seed_from

in_stage = ContextVar("in_stage", default=False)  # tells a bridge that an action is a Stage's, and not the agent's


@dataclass(frozen=True)
class _Snapshot:
    task_id: str
    seed: int
    steps: tuple[Step, ...]
    of_bridge: object | None


class WrappedEnvironment(Environment):
    """An environment behind a stack of layers. Build one with `wrap`.

    Attributes:
        unwrapped: The bare environment, which alone gives the verdict.
        layers: The stack, innermost first.
        opening: Both sides of the last reset.
        steps: Both sides of every step since then, those of Stages first.
    """

    def __init__(self, env: Environment, layers: Sequence[Layer], others: Mapping[str, Environment]) -> None:
        inner = env if isinstance(env, WrappedEnvironment) else None
        self.unwrapped: Environment = inner.unwrapped if inner else env
        self.layers: list[Layer] = [*(inner.layers if inner else ()), *layers]
        self.opening: Step | None = None
        self.steps: list[Step] = []
        self._others = {**env._others, **others}
        self._outermost: BareTask | _RunningLayer | None = None
        self._task_id, self._seed = "", 0
        self.replays_exactly = env.replays_exactly
        # A Chain may play any of the others, so the strictest of them decides.
        reachable = (self.unwrapped, *self._others.values())
        self.thread_safe = all(each.thread_safe for each in reachable)
        self.one_at_a_time = any(each.one_at_a_time for each in reachable)

    @property
    def playing(self) -> Task:
        """The task being played, which changes at a Chain's hand-over."""
        return self._running().active().task

    @property
    def instructions(self) -> str:  # type: ignore[override]
        if not isinstance(text := self._active_env().instructions or "", str):
            raise EnvrigError(f"an environment's `instructions` is the operator's policy as text, not {text!r:.60}")
        return text

    @property
    def has_user(self) -> bool:  # type: ignore[override]
        return self._active_env().has_user

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        self.stop()
        self.opening, self.steps, self._task_id, self._seed = None, [], task_id, seed
        stack: BareTask | _RunningLayer = BareTask(self.unwrapped, task_id, part=0)
        for position in range(len(self.layers)):
            stack = self._add_layer(stack, position)
        self._outermost = stack
        self.opening, self.steps = stack.start(seed)
        return self.opening.observation

    def step(self, action: Action | str) -> Observation:
        step = self._running().step(self.action_for(action) if isinstance(action, str) else action)
        self.steps.append(step)
        return step.observation

    def verdict(self) -> Verdict:
        return self._running().verdict()

    def tools(self) -> list[Tool]:
        return self._active_env().tools()

    def state(self) -> dict[str, Any]:
        return self._active_env().state()

    def action_for(self, command: str) -> Action:
        return self._active_env().action_for(command)

    def snapshot(self) -> object:
        """The episode so far. Only a replay can rebuild what Contracts and Chains remember."""
        self._running()
        of_bridge = self.unwrapped.snapshot() if all(isinstance(layer, Stage) for layer in self.layers) else None
        return _Snapshot(self._task_id, self._seed, tuple(self.steps), of_bridge)

    def restore(self, snapshot: _Snapshot) -> None:
        """Return to a saved episode, from any other: by the bridge's snapshot if there is one, or else by replay."""
        self.reset(snapshot.task_id, snapshot.seed)
        if snapshot.of_bridge is not None:
            self.unwrapped.restore(snapshot.of_bridge)
        else:
            for step in snapshot.steps:
                if step.action and self.step(step.action) != step.observation:
                    raise EnvrigError(
                        f"cannot restore by replay: '{step.action}' got another answer this time. "
                        "Make the bridge replay exactly, or give it snapshot() and restore()."
                    )
        self.steps = list(snapshot.steps)

    def tasks(self) -> list[Task]:
        return self.unwrapped.tasks()

    def task(self, task_id: str) -> Task:
        return self.unwrapped.task(task_id)

    def training_split(self) -> str:
        return self.unwrapped.training_split()

    def stop(self) -> None:
        """End the episode and free its sandboxes, but leave the environment open."""
        if self._outermost:
            self._outermost.stop()
        self._outermost = None

    def close(self) -> None:
        self.stop()
        for env in (self.unwrapped, *self._others.values()):
            env.close()

    def _add_layer(self, inner: "BareTask | _RunningLayer", position: int) -> "_RunningLayer":
        layer = self.layers[position]
        name = f"{layer.kind}:{position}"
        if isinstance(layer, Stage):
            return _RunningStage(inner, name, layer.actions)
        if isinstance(layer, Contract):
            return _RunningContract(inner, name, layer.source)
        if layer.env is not None and layer.env not in self._others:
            raise LayerError(f"{name} names an unknown environment '{layer.env}'. {suggest(layer.env, self._others)}")
        env = self.unwrapped if layer.env is None else self._others[layer.env]
        part = sum(isinstance(below, Chain) for below in self.layers[: position + 1])
        return _RunningChain(inner, name, BareTask(env, layer.task_id, part))

    def _running(self) -> "BareTask | _RunningLayer":
        if self._outermost is None:
            raise EnvrigError("no episode is running. Call reset(task_id) first.")
        return self._outermost

    def _active_env(self) -> Environment:
        return self._outermost.active().env if self._outermost else self.unwrapped

    def _unmasked(self, stored: Action) -> Action:
        """For replays of ours. What an agent sends is never changed."""
        return self._running().active().unmasked(stored)


def wrap(
    env: Environment, *layers: Layer | Sequence[Layer] | Wrapper, others: Mapping[str, Environment] | None = None
) -> WrappedEnvironment:
    """Put layers on an environment, which may be wrapped already.

    Args:
        env: The environment.
        *layers: Layers, innermost first. A list or a Wrapper stands for its layers.
        others: The environments that Chains may name.
    """
    flat: list[Layer] = []
    for item in layers:
        if isinstance(item, Wrapper):
            item = item.layers
        flat += item if isinstance(item, Sequence) else [item]
    return WrappedEnvironment(env, flat, others or {})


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
class _RunningLayer:
    """A layer on top of `inner`, for one episode. It passes on whatever a subclass leaves alone."""

    inner: "BareTask | _RunningLayer"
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
class _RunningStage(_RunningLayer):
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
class _RunningContract(_RunningLayer):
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
class _RunningChain(_RunningLayer):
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
        return Verdict(all(part.success for part in parts), sum(part.score for part in parts) / len(parts), parts)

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
