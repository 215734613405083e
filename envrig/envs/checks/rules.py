"""The checks of a bridge. Each plays a few tasks, and returns what is wrong or None."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from envrig.core import Action, Environment, Task
from envrig.core.plain import plain_observation, require_plain
from envrig.envs.checks.walks import (
    WalkStep,
    continue_walk,
    fingerprint,
    first_difference,
    random_action,
    record_step,
    sample_call,
    walk,
)
from envrig.utils.errors import UnavailableError, format_exception, suggest

SAMPLE = 3
_WRONG_VALUES: tuple[object, ...] = (None, [{}], "", -1)


class NotApplicableError(Exception):
    """The bridge lacks what a check is about."""


def sample_walks(env: Environment, tasks: Sequence[Task]) -> list[list[WalkStep]]:
    return [walk(env, task.id) for task in tasks[:SAMPLE]] if env.replays_exactly else []


def same_seed(tasks: Sequence[Task], one: Sequence[list[WalkStep]], other: Sequence[list[WalkStep]]) -> str | None:
    """Compares the `sample_walks` of two new environments."""
    for task, mine, theirs in zip(tasks, one, other, strict=False):
        if difference := first_difference(mine, theirs):
            return (
                f"{task.id} played differently with the same seed: {difference}. "
                "Draw all randomness from the seed, or set replays_exactly = False."
            )
    return None


def reset_restores(env: Environment, tasks: Sequence[Task]) -> str | None:
    for task in tasks[:SAMPLE]:
        won_at_first = _wins_without_acting(env, task)
        before = walk(env, task.id)
        try:
            env.reset(task.id)
        except Exception as error:
            return f"{task.id} could not be reset a second time: reset raised {error!r}."
        for seed in range(1, 4):
            walk(env, task.id, seed)
        play_solution(env, task)
        if _wins_without_acting(env, task) and not won_at_first:
            return f"{task.id} was still won after a reset. Reset must undo all that an episode did."
        if env.replays_exactly and (difference := first_difference(before, walk(env, task.id))):
            return (
                f"{task.id} played differently after other episodes: {difference}. Reset must undo all that an "
                "episode did. If the difference is noise, such as a clock, set replays_exactly = False."
            )
    return None


def snapshot_restores(env: Environment, tasks: Sequence[Task]) -> str | None:
    for task, seed in product(tasks[:SAMPLE], range(SAMPLE)):
        action = random_action(env, env.reset(task.id), random.Random(seed))
        saved_at, snapshot = record_step(env, action, env.step(action)), env.snapshot()
        if snapshot is None:
            raise NotApplicableError
        original = continue_walk(env, saved_at)
        for _ in range(2):
            env.reset(task.id)
            env.restore(snapshot)
            restored = record_step(env, action, saved_at.observation)
            compared = (original, continue_walk(env, restored)) if env.replays_exactly else ([saved_at], [restored])
            if difference := first_difference(*compared):
                return f"{task.id} went on differently from a snapshot: {difference}. Make deep copies of all state."
    return None


def bad_actions(env: Environment, tasks: Sequence[Task]) -> str | None:
    env.reset(tasks[0].id)
    for action in list(_bad_actions(env)):
        env.reset(tasks[0].id)
        try:
            plain_observation(env.step(action))
        except UnavailableError:
            raise
        except Exception:
            return f"{action} raised, and even a bad action must come back as an observation:\n{format_exception()}"
    return None


def _bad_actions(env: Environment) -> Iterator[Action]:
    yield Action("no_such_tool")
    for tool in env.tools():
        args = sample_call(tool, random.Random(0)).args
        yield from (Action(tool.name), Action(tool.name, args), Action(tool.name, args | {"no_such_argument": 1}))
        yield from (Action(tool.name, args | {name: wrong}) for name in args for wrong in _WRONG_VALUES)


def listed_actions(env: Environment, tasks: Sequence[Task]) -> str | None:
    for task in tasks[:SAMPLE]:
        if (listed := env.reset(task.id).actions) is None:
            raise NotApplicableError
        tools = {tool.name: tool.parameters.get("properties") for tool in env.tools()}
        for command in listed:
            action = env.action_for(command)
            if action.name not in tools:
                return f"{task.id} lists {command}, and there is no such tool. {suggest(action.name, tools)}"
            if unknown := [name for name in action.args if name not in (tools[action.name] or action.args)]:
                return f"{task.id} lists {command}, and that tool has no argument '{unknown[0]}'."
    return None


def plain_data(env: Environment, tasks: Sequence[Task]) -> str | None:
    for task in tasks[:SAMPLE]:
        rng, seen = random.Random(0), env.reset(task.id)
        for _ in range(SAMPLE + 1):
            state, tools = env.state(), env.tools()
            try:
                plain_observation(seen)
                require_plain(state, "state()")
                require_plain([tool.parameters for tool in tools], "a tool's schema")
            except TypeError as error:
                return f"{task.id}: {error}"
            if not seen.done:
                seen = env.step(random_action(env, seen, rng))
    return None


def splits_apart(env: Environment, tasks: Sequence[Task]) -> str | None:
    if repeated := repeated_id(tasks):
        return repeated
    if not any(task.split == env.training_split() for task in tasks):
        return f"no task is in the split '{env.training_split()}', which is the one to learn from."
    by_goal = defaultdict(list)
    for task in tasks:
        by_goal[task.goal, task.version].append(task)
    for alike in by_goal.values():
        first_with: dict[str, Task] = {}
        for task in alike if len({task.split for task in alike}) > 1 else ():
            twin = first_with.setdefault(fingerprint(env, task.id), task)
            if twin.split != task.split:
                return f"{twin.id} in {twin.split} and {task.id} in {task.split} are the same task. Drop one."
    return None


def repeated_id(tasks: Sequence[Task]) -> str | None:
    repeated = [task_id for task_id, count in Counter(task.id for task in tasks).items() if count > 1]
    return f"the bridge lists the task '{repeated[0]}' twice. Task ids must be unique." if repeated else None


def _wins_without_acting(env: Environment, task: Task) -> bool:
    env.reset(task.id)
    return env.verdict().success


def play_solution(env: Environment, task: Task) -> tuple[bool | None, str]:
    """Whether the reference solution wins, if there is one, and the first of its actions that was turned down."""
    env.reset(task.id)
    if (solution := env.solution()) is None:
        return None, ""
    refusal = ""
    for action in solution:
        seen = env.step(action)
        refusal = refusal or (f"{action!s:.200} got: {seen.error:.200}" if seen.error else "")
        if seen.done:
            break
    verdict = env.verdict()
    said = "" if verdict.success or not verdict.feedback else f"The grader said: {verdict.feedback[-500:]}"
    return verdict.success, refusal or said


CHECKS: dict[str, Callable[[Environment, Sequence[Task]], str | None]] = {
    check.__name__: check
    for check in (reset_restores, snapshot_restores, bad_actions, listed_actions, plain_data, splits_apart)
}
