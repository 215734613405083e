"""Observe the agent on the training tasks as they are."""

from collections.abc import Sequence

from envrig.core import Task
from envrig.method.rollouts import ArmAgent, graded_by_task, require_some_graded
from envrig.method.rows import EpisodeRow
from envrig.runner.runner import Runner


def play_baseline(runner: Runner, agent: ArmAgent, tasks: Sequence[Task], rollouts: int) -> list[EpisodeRow]:
    rows = runner.run([agent.rollout("baseline", task, index) for task in tasks for index in range(rollouts)])
    require_some_graded(rows)
    return rows


def tasks_without_variety(rows: Sequence[EpisodeRow]) -> list[str]:
    """The tasks that were rolled out several times, with the very same actions each time."""
    return [
        task_id
        for task_id, episodes in graded_by_task(rows).items()
        if len(episodes) > 1 and len({tuple(str(step.action) for step in each.steps) for each in episodes}) == 1
    ]
