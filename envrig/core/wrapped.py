"""An environment with layers on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from envrig.core.interface import Action, Environment, Observation, Task, Tool, Verdict
from envrig.core.layers import Chain, Contract, Layer, Stage, Wrapper
from envrig.core.records import Step
from envrig.core.running_layers import BareTask, RunningChain, RunningContract, RunningLayer, RunningStage
from envrig.utils.errors import EnvrigError, LayerError, suggest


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
        self._outermost: BareTask | RunningLayer | None = None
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
        stack: BareTask | RunningLayer = BareTask(self.unwrapped, task_id, part=0)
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

    def _add_layer(self, inner: BareTask | RunningLayer, position: int) -> RunningLayer:
        layer = self.layers[position]
        name = f"{layer.kind}:{position}"
        if isinstance(layer, Stage):
            return RunningStage(inner, name, layer.actions)
        if isinstance(layer, Contract):
            return RunningContract(inner, name, layer.source)
        if layer.env is not None and layer.env not in self._others:
            raise LayerError(f"{name} names an unknown environment '{layer.env}'. {suggest(layer.env, self._others)}")
        env = self.unwrapped if layer.env is None else self._others[layer.env]
        part = sum(isinstance(below, Chain) for below in self.layers[: position + 1])
        return RunningChain(inner, name, BareTask(env, layer.task_id, part))

    def _running(self) -> BareTask | RunningLayer:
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
