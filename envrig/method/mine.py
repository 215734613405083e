"""Turn what an arm paid for into its bank of skills."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from envrig.core import Environment, Episode, Replayer, Skill, Task
from envrig.method.context import RoundContext
from envrig.method.embedding import Embed
from envrig.method.retrieval import bank_of
from envrig.method.roles import Role
from envrig.method.rollouts import graded_by_task
from envrig.method.rows import EpisodeRow, MiningRow, Round, SkillRow, TaskRow, WrapperRow
from envrig.params import MinerParams
from envrig.runner.jobs import Job
from envrig.runner.runner import Runner
from envrig.utils.identity import digest
from envrig.utils.masking import masked

logger = logging.getLogger(__name__)

DUPLICATE_SIMILARITY = 0.92
_NEW_SKILL_SHARE = 4  # one place in so many is kept for new skills


class TaskNotes(NamedTuple):
    """`notes` is empty if the environment hung or died, and `fault` is set whenever it broke."""

    notes: list[Any]
    replays: int = 0
    fault: str | None = None


class Lessons(NamedTuple):
    """What a miner distilled from all tasks, the replays that it took, and the tasks on which the environment broke."""

    skills: list[Skill]
    replays: int
    faults: int


_LESSONS = TypeAdapter(Lessons)


@dataclass(frozen=True)
class MineJob(Job[TaskNotes]):
    """The miner's notes on one task."""

    LABEL = "tasks"
    ROLE = "miner"

    miner: Role
    round: Round
    task: Task
    episodes: Sequence[Episode]
    max_replays: int

    @property
    def id(self) -> str:
        return digest("study", self.round, self.task.id)

    def run(self, env: Environment) -> TaskNotes:
        replayer = Replayer(env, self.max_replays)
        return TaskNotes(
            [self.miner.build().study(self.task, self.episodes, replayer, self.miner.ask)],
            replayer.used,
            replayer.fault,
        )

    def crashed(self, reason: str) -> TaskNotes:
        return TaskNotes([], fault=reason)


def run_mine(context: RoundContext, decisions: Mapping[str, str]) -> None:
    """`decisions` are those of the reviews, by wrapper."""
    banks = [_mine_arm(context, arm, decisions) for arm in context.params.trained_arms]
    context.write(SkillRow, (skill for skills, _ in banks for skill in skills))
    context.write(MiningRow, (spent for _, spent in banks))


def _mine_arm(context: RoundContext, arm: str, decisions: Mapping[str, str]) -> tuple[list[SkillRow], MiningRow]:
    at, params, miner = context.at, context.params, context.components.role("miner", arm)
    refits = getattr(miner.build(), "refits", False)
    # What came before a start bank has been judged, and must not come back by a refit.
    first = max((number for number in params.start_banks if number <= at.number), default=1) if refits else at.number
    rounds = [Round(at.seed, number) for number in range(first, at.number + 1)]
    stages = [(stage, each) for each in rounds for stage in ("baseline", "validate", "control")]
    played = [row for stage, each in stages for row in context.read(stage, EpisodeRow, each) if row.arm in (None, arm)]
    wrappers = [row for each in rounds for row in context.read("validate", WrapperRow, each)]
    tasks = context.tasks + [row.task for each in rounds for row in context.read("control", TaskRow, each)]
    episodes = minable(played, wrappers, decisions, params.review == "required")
    kept = [] if refits else [row.skill for row in context.bank_before(arm)]
    limits = params.role_params("miner", arm)
    return mine_skills(context.runner, miner, limits, context.components.embed, at, arm, tasks, episodes, kept)


def minable(
    episodes: Sequence[EpisodeRow], wrappers: Sequence[WrapperRow], decisions: Mapping[str, str], review_required: bool
) -> list[EpisodeRow]:
    """All but the episodes of wrappers that code refused, that a person rejected, or that lack a required approval."""
    by_default = "rejected" if review_required else "approved"
    barred = {
        w.wrapper_id for w in wrappers if w.status == "refused" or decisions.get(w.wrapper_id, by_default) != "approved"
    }
    return [row for row in episodes if row.wrapper_id not in barred]


def mine_skills(
    runner: Runner,
    miner: Role,
    params: MinerParams,
    embed: Embed,
    at: Round,
    arm: str,
    tasks: Sequence[Task],
    episodes: Sequence[EpisodeRow],
    kept: Sequence[Skill] = (),
) -> tuple[list[SkillRow], MiningRow]:
    """The bank of what these episodes teach, together with the `kept` skills of an earlier one."""
    played = graded_by_task(episodes)
    studies = [MineJob(miner, at, task, played[task.id], params.max_replays) for task in tasks if played[task.id]]
    distilled, replays, faults = (_lessons_once if miner.is_unmetered else _lessons)(runner, miner, studies)
    spent = MiningRow(arm, at.seed, at.number, sum(map(len, played.values())), replays, faults)
    # Old skills have had more rounds to gather support, and would leave a full bank no room for new ones.
    kept = best_supported(kept, params.max_skills - min(len(distilled), params.max_skills // _NEW_SKILL_SHARE))
    skills = best_supported(deduplicate([*kept, *distilled], embed), params.max_skills)
    return bank_of({digest(at, arm, skill.fingerprint): skill for skill in skills}, embed, at, arm), spent


def _lessons(runner: Runner, miner: Role, studies: Sequence[MineJob]) -> Lessons:
    studied = runner.run(studies)
    faults = {study.task.id: each.fault for study, each in zip(studies, studied, strict=True) if each.fault}
    for task_id, fault in faults.items():
        logger.warning("the mining of %s was cut short: %s", task_id, fault)
    notes = [note for each in studied for note in each.notes]
    skills = runner.run_here("miner", "distil", lambda: miner.build().distil(notes))
    return Lessons(masked(skills), sum(each.replays for each in studied), len(faults))


def _lessons_once(runner: Runner, miner: Role, studies: Sequence[MineJob]) -> Lessons:
    """For a miner that may call a model by itself. Its notes can be any object, so only what it distils is kept."""
    key = digest("lessons", miner.version, studies)
    if kept := runner.journal.get(key):
        return _LESSONS.validate_json(kept)
    lessons = _lessons(runner, miner, studies)
    if not lessons.faults:
        runner.journal.put(key, _LESSONS.dump_json(lessons).decode())
    return lessons


def deduplicate(skills: Sequence[Skill], embed: Embed) -> list[Skill]:
    """Fold each skill into a better supported one that says nearly the same.

    Skills whose `data` differ are never folded: one word apart in the text can be a different procedure.
    """
    skills = sorted(skills, key=lambda skill: (-skill.support, skill.fingerprint))
    if not skills:
        return []
    vectors = embed([f"{skill.title}. {skill.when}. {skill.content}" for skill in skills])
    kept: dict[int, Skill] = {}
    for position, skill in enumerate(skills):
        for other, twin in kept.items():
            comparable = (twin.kind, twin.data) == (skill.kind, skill.data)
            if comparable and vectors[other] @ vectors[position] >= DUPLICATE_SIMILARITY:
                sources = tuple(dict.fromkeys(twin.sources + skill.sources))
                kept[other] = replace(twin, support=twin.support + skill.support, sources=sources)
                break
        else:
            kept[position] = skill
    return list(kept.values())


def best_supported(skills: Sequence[Skill], limit: int) -> list[Skill]:
    """At most `limit` skills, taken from each kind in turn, since support means something else in each."""
    kinds: dict[str, list[Skill]] = {}
    for skill in sorted(skills, key=lambda skill: (-skill.support, skill.fingerprint)):
        kinds.setdefault(skill.kind, []).append(skill)
    ranked = [(rank, kind, skill) for kind, members in kinds.items() for rank, skill in enumerate(members)]
    return [skill for *_, skill in sorted(ranked, key=lambda entry: entry[:2])[:limit]]
