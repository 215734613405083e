"""Switch each skill off, and see what that does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from envrig.core import Skill, Task
from envrig.method.gate.pairs import PairedRollouts, SkillsByTask, gains_by_task
from envrig.method.stats import discoveries

FALSE_DISCOVERIES = 0.05


@dataclass(frozen=True)
class Effect:
    """What having a skill does. `better` and `worse` count tasks, and `errors` the pairs that were left out."""

    skill_id: str
    title: str
    tasks: int
    better: int
    worse: int
    errors: int
    gain: float | None
    finding: Literal["helps", "harms", "no evidence"] = "no evidence"


def audit(
    rollouts: PairedRollouts, bank: Mapping[str, Skill], tasks: Sequence[Task], retrieved: SkillsByTask
) -> list[Effect]:
    effects = []
    for skill_id, skill in bank.items():
        users = [task for task in tasks if skill_id in retrieved[task.id]]
        # Nothing takes its place, or the test would be of two skills.
        without = {
            task.id: {key: each for key, each in retrieved[task.id].items() if key != skill_id} for task in users
        }
        pairs = rollouts.pairs(users, without, retrieved)
        gains, errors = gains_by_task(pairs), sum(not pair.graded for pair in pairs)
        better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        effects.append(
            Effect(skill_id, skill.title, len(gains), better, worse, errors, fmean(gains) if gains else None)
        )
    return with_findings(effects)


def with_findings(effects: Sequence[Effect]) -> list[Effect]:
    """In a large bank some skills would look good by chance, so the chances are corrected for their number."""
    found = discoveries([(each.better, each.worse) for each in effects], FALSE_DISCOVERIES)
    return [
        replace(each, finding="helps" if each.better > each.worse else "harms") if stands else each
        for each, stands in zip(effects, found, strict=True)
    ]
