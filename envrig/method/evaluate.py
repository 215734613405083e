"""Score every arm on the same unwrapped tasks, with the same luck."""

from collections.abc import Sequence

from envrig.core import Task
from envrig.method.rollouts import ArmAgent, require_some_graded
from envrig.method.rows import EpisodeRow
from envrig.runner.runner import Runner


def evaluate_arms(runner: Runner, agents: Sequence[ArmAgent], tasks: Sequence[Task]) -> list[EpisodeRow]:
    rows = runner.run([agent.rollout("evaluate", task) for agent in agents for task in tasks])
    require_some_graded(rows)
    return rows
