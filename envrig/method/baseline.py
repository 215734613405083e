"""Observe the agent on the training tasks as they are."""

import logging
from collections.abc import Sequence

from envrig.core import Task
from envrig.method.context import RoundContext, require_some_action
from envrig.method.rollouts import ArmAgent, graded_by_task, require_some_graded
from envrig.method.rows import EpisodeRow
from envrig.runner.runner import Runner

logger = logging.getLogger(__name__)


def run_baseline(context: RoundContext) -> None:
    """All arms share the first round's rollouts. Later, each plays with its own skills."""
    tasks, is_first, rows = context.tasks, context.at.number == 1, []
    shared = ArmAgent(context.components.rollout_config(), context.at)
    for agent in [shared] if is_first else [context.agent(arm, tasks) for arm in context.params.trained_arms]:
        rows += play_baseline(context.runner, agent, tasks, context.params.baseline.rollouts)
        context.charge(agent.arm)
    context.write_episodes(rows)
    require_some_action(context.calls, shared.config.agent, rows)
    if is_first and shared.config.agent.model and (alike := tasks_without_variety(rows)):
        logger.warning(
            "all rollouts were identical on %d of %d tasks, so the server may not be sampling. "
            "Check llm.sampling.temperature, and that the server obeys it.",
            len(alike),
            len(tasks),
        )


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
