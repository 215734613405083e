"""Seeded random play, which needs no agent."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from envrig.core import Action, Environment, Observation, Tool
from envrig.core.plain import plain_observation
from envrig.utils.identity import digest

WALK_STEPS = 12
_BY_TYPE: dict[str, Any] = {"string": "a", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


class WalkStep(NamedTuple):
    """All that can be seen of an environment after an action, or after reset."""

    action: Action | None
    observation: Observation
    state: str
    success: bool | None = None


def random_action(env: Environment, seen: Observation, rng: random.Random) -> Action:
    """A listed action, or else a call that fits its tool's schema."""
    if seen.actions:
        return env.action_for(rng.choice(sorted(seen.actions)))
    return sample_call(rng.choice(env.tools()), rng)


def sample_call(tool: Tool, rng: random.Random) -> Action:
    properties = tool.parameters.get("properties", {})
    wanted = {name: properties.get(name, {}) for name in tool.parameters.get("required", properties)}
    return Action(tool.name, {name: _sample(schema, rng) for name, schema in wanted.items()})


def _sample(schema: dict[str, Any], rng: random.Random) -> Any:
    return rng.choice(schema["enum"]) if "enum" in schema else _BY_TYPE.get(str(schema.get("type")), "a")


def record_step(env: Environment, action: Action | None, observation: Observation) -> WalkStep:
    # The state as text, since a bridge may hand out the very dict that it goes on changing.
    return WalkStep(action, plain_observation(observation), repr(env.state()))


def walk(env: Environment, task_id: str, seed: int = 0) -> list[WalkStep]:
    return continue_walk(env, record_step(env, None, env.reset(task_id)), seed)


def continue_walk(env: Environment, start: WalkStep, seed: int = 0) -> list[WalkStep]:
    """The same actions for as long as the environment gives the same answers. The last step has the verdict."""
    rng, steps = random.Random(seed), [start]
    while len(steps) <= WALK_STEPS and not steps[-1].observation.done:
        action = random_action(env, steps[-1].observation, rng)
        steps.append(record_step(env, action, env.step(action)))
    return [*steps[:-1], steps[-1]._replace(success=env.verdict().success)]


def fingerprint(env: Environment, task_id: str) -> str:
    """Equal for two tasks that are one task under two ids."""
    return digest(env.task(task_id).goal, repr(walk(env, task_id)))


def first_difference(one: Sequence[WalkStep], other: Sequence[WalkStep]) -> str | None:
    for mine, theirs in zip(one, other, strict=False):
        where = f"after {mine.action}" if mine.action else "at the start"
        if mine.observation.text != theirs.observation.text:
            return f"{where} it said {_show_difference(mine.observation.text, theirs.observation.text)}"
        if mine != theirs:
            return f"{where} it gave {_show_difference(repr(mine[1:]), repr(theirs[1:]))}"
    return None


def _show_difference(one: str, other: str) -> str:
    at = next((at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), 0)
    start = max(at - 40, 0)
    return f"{one[start : at + 60]!r} once, and {other[start : at + 60]!r} the other time"
