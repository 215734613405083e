"""Spend on the original tasks what the wrappers cost, as usefully as possible."""

from collections import Counter
from collections.abc import Sequence

from envrig.core.interface import Task
from envrig.identity import digest
from envrig.method.rollouts import Player, Rollout
from envrig.method.rows import EpisodeRow, Round
from envrig.running.runner import Runner


def play_control(
    runner: Runner, player: Player, at: Round, tasks: Sequence[Task], baseline: Sequence[EpisodeRow], rollouts: int
) -> list[EpisodeRow]:
    """Take the unsolved tasks in turn until each has a win, and then all tasks in turn."""
    # Shuffled, so that a last, partial turn favours no kind of task.
    tasks = sorted(tasks, key=lambda task: digest(at.seed, task.id))
    solved = {row.task_id for row in baseline if row.record.won}
    played: Counter[str] = Counter()
    rows: list[EpisodeRow] = []
    while len(rows) < rollouts:
        turn = ([task for task in tasks if task.id not in solved] or tasks)[: rollouts - len(rows)]
        wave = runner.run([Rollout(player, "control", at, task, played[task.id], "original") for task in turn])
        played.update(task.id for task in turn)
        solved.update(row.task_id for row in wave if row.record.won)
        rows += wave
    return rows
