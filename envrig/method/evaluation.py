"""Score every arm on the same unwrapped tasks, with the same luck."""

from collections.abc import Mapping, Sequence

from envrig.core.interface import Task
from envrig.embedding import Embed
from envrig.method.retrieval import retrieve
from envrig.method.rollouts import Player, Rollout, require_some_graded
from envrig.method.rows import EpisodeRow, Round, SkillRow
from envrig.params import Arm, RetrievalParams
from envrig.running.runner import Runner


def evaluate_arms(
    runner: Runner,
    player: Player,
    embed: Embed,
    retrieval: RetrievalParams,
    at: Round,
    tasks: Sequence[Task],
    banks: Mapping[Arm, Sequence[SkillRow]],
) -> list[EpisodeRow]:
    goals = embed([task.goal for task in tasks])
    rows = runner.run(
        [
            Rollout(player, "evaluate", at, task, arm=arm, skills=found)
            for arm, bank in banks.items()
            for task, found in zip(tasks, retrieve(bank, goals, retrieval), strict=True)
        ]
    )
    require_some_graded(rows)
    return rows
