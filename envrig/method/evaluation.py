"""Score every arm on the same unwrapped tasks, with the same luck."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

import numpy as np

from envrig.core.interface import Task
from envrig.core.skill import Skill
from envrig.embedding import Embed, Vectors
from envrig.method.rollouts import Player, Rollout, require_some_graded
from envrig.method.rows import Arm, EpisodeRow, Round, SkillRow
from envrig.running.runner import Runner


def evaluate_arms(
    runner: Runner,
    player: Player,
    embed: Embed,
    top_k: int,
    at: Round,
    tasks: Sequence[Task],
    skills: Sequence[SkillRow],
) -> list[EpisodeRow]:
    goals = embed([task.goal for task in tasks])
    rollouts = []
    for arm in get_args(Arm):
        retrieved = retrieve([row for row in skills if row.arm == arm], goals, top_k)
        rollouts += [
            Rollout(player, "evaluate", at, task, arm=arm, skills=found)
            for task, found in zip(tasks, retrieved, strict=True)
        ]
    rows = runner.run(rollouts)
    require_some_graded(rows)
    return rows


def retrieve(bank: Sequence[SkillRow], goals: Vectors, top_k: int) -> list[dict[str, Skill]]:
    """For each goal, the `top_k` skills of each kind by cosine, nearest first and keyed by id."""
    if not bank:
        return [{} for _ in goals]
    # Rounded, so that noise in the last digits cannot reorder skills that tie.
    similarities = (goals @ np.array([row.embedding for row in bank], dtype=np.float32).T).round(4)
    retrieved = []
    for order in np.argsort(-similarities, axis=1, kind="stable"):
        taken: Counter[str] = Counter()
        found = {}
        for row in (bank[position] for position in order):
            taken[row.skill.kind] += 1
            if taken[row.skill.kind] <= top_k:
                found[row.skill_id] = row.skill
        retrieved.append(found)
    return retrieved
