"""Observe the agent on the training tasks as they are."""

from collections.abc import Sequence

from envrig.core.interface import Task
from envrig.method.rollouts import Player, Rollout, require_some_graded
from envrig.method.rows import EpisodeRow, Round
from envrig.running.runner import Runner


def play_baseline(runner: Runner, player: Player, at: Round, tasks: Sequence[Task], rollouts: int) -> list[EpisodeRow]:
    rows = runner.run([Rollout(player, "baseline", at, task, index) for task in tasks for index in range(rollouts)])
    require_some_graded(rows)
    return rows
