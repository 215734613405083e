"""Spend on the original tasks what the wrappers cost, as usefully as possible."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from envrig.core import Environment, Task
from envrig.method.context import RoundContext
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import CallRow, EpisodeRow, Round, TaskRow
from envrig.params import RESHAPED
from envrig.runner.jobs import Plan
from envrig.runner.runner import Runner
from envrig.utils.identity import digest, seed_from


def run_control(context: RoundContext) -> None:
    """Each control gets what `reshaped` spent: in tokens where the agent's are known, or else in rollouts."""
    wrapped = [row for row in context.read("validate", EpisodeRow) if row.arm == RESHAPED]
    calls = [row for stage in ("generate", "validate") for row in context.read(stage, CallRow)]
    tokens = sum(row.tokens for row in calls if row.record.job_id and row.arm == RESHAPED)
    pools: dict[str, list[Task]] = {"original": context.tasks}
    if any(arm.episodes == "generated" for arm in context.params.arms.values()):
        with context.components.make_env() as env:
            pools["generated"] = generated_tasks(env, context.at, len({row.task_id for row in wrapped}))
    rows = []
    for name, arm in context.params.arms.items():
        if (tasks := pools.get(arm.episodes)) is None:
            continue
        agent, baseline = context.agent(name, tasks), context.baseline(name)
        if any(row.tokens for row in baseline):
            rows += play_control(context.runner, agent, tasks, baseline, tokens, lambda row: row.tokens)
        else:
            rows += play_control(context.runner, agent, tasks, baseline, len(wrapped))
        context.charge(name)
    context.write(TaskRow, (TaskRow.of(task, "generated") for task in pools.get("generated", [])))
    context.write_episodes(rows)


def generated_tasks(env: Environment, at: Round, count: int) -> list[Task]:
    """New tasks, which differ from seed to seed and from round to round."""
    return list({task.id: task for task in (env.new_task(seed_from(at, index)) for index in range(count))}.values())


def play_control(
    runner: Runner,
    agent: ArmAgent,
    tasks: Sequence[Task],
    baseline: Sequence[EpisodeRow],
    budget: int,
    cost: Callable[[EpisodeRow], int] = lambda row: 1,
) -> list[EpisodeRow]:
    """Share the budget among the unsolved tasks until each has a win, and what is left among all tasks.

    Each task uses its share at its own pace, and what early winners leave is shared out again.
    """
    graded = [row for row in baseline if row.record.graded]
    # A task that only ever broke would swallow the budget. The shuffle keeps a last, partial turn from any bias.
    broken = {row.task_id for row in baseline} - {row.task_id for row in graded}
    tasks = sorted((t for t in tasks if t.id not in broken), key=lambda task: digest(agent.round.seed, task.id))
    solved = {row.task_id for row in graded if row.record.won}
    typical = max(fmean(map(cost, graded)), 1)
    played: Counter[str] = Counter()
    rows: list[EpisodeRow] = []

    def spend_on(task: Task, share: float) -> Plan[int]:
        hunting, spent = task.id not in solved, 0
        while True:
            [row] = yield [agent.rollout("control", task, played[task.id])]
            played[task.id] += 1
            rows.append(row)
            spent += cost(row) or math.ceil(typical)  # one that tells no cost must not be free, or this would never end
            if row.record.won:
                solved.add(task.id)
            if (hunting and row.record.won) or spent + typical > share:
                return spent

    while budget > 0 and tasks:
        turn = sorted([task for task in tasks if task.id not in solved] or tasks, key=lambda task: played[task.id])
        turn = turn[: math.ceil(budget / typical)]
        budget -= sum(runner.drive([spend_on(task, budget / len(turn)) for task in turn]))
    return sorted(rows, key=lambda row: row.episode_id)
