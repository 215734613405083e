"""Turn what an arm paid for into its bank of skills: study the episodes, curate the skills, and test them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from pydantic import TypeAdapter

from envrig.core import Skill, Task
from envrig.method.context import RoundContext
from envrig.method.curation import Dropped, Flaws, curated
from envrig.method.embedding import Embed
from envrig.method.particulars import Particulars
from envrig.method.retrieval import bank_of
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, graded_by_task
from envrig.method.rows import DroppedSkillRow, EpisodeRow, MiningRow, Round, SkillRow, TaskRow
from envrig.method.skill_tests import SkillTests
from envrig.method.study import MineJob, lessons_from
from envrig.params import RESHAPED, MinerParams
from envrig.runner.runner import Runner
from envrig.utils.identity import digest, source_digest
from envrig.utils.masking import masked

_SKILLS = TypeAdapter(list[Skill])


class Mined(NamedTuple):
    """`played` are the rollouts that tested the skills."""

    bank: list[SkillRow]
    spent: MiningRow
    dropped: Sequence[Dropped] = ()
    played: Sequence[EpisodeRow] = ()


def run_mine(context: RoundContext, decisions: Mapping[str, str]) -> None:
    """`decisions` are those of the reviews, by wrapper."""
    arms: dict[str, Mined] = {}
    # GEPA comes last, since it gets what reshaped has spent.
    for arm in sorted(context.params.trained_arms, key=lambda arm: context.params.arms[arm].learner == "gepa"):
        if context.params.arms[arm].learner == "gepa":
            from envrig.method.gepa_learner import learn_with_gepa

            arms[arm] = Mined(*learn_with_gepa(context, arm, decisions, arms[RESHAPED].played))
        else:
            arms[arm] = _tested(context, arm, _mine_arm(context, arm, decisions))
        context.charge(arm)
    context.write(SkillRow, (skill for each in arms.values() for skill in each.bank))
    context.write(MiningRow, (each.spent for each in arms.values()))
    context.write_episodes([row for each in arms.values() for row in each.played])
    dropped = (DroppedSkillRow.of(context.at, arm, *skill) for arm, each in arms.items() for skill in each.dropped)
    context.write(DroppedSkillRow, dropped)


def _mine_arm(context: RoundContext, arm: str, decisions: Mapping[str, str]) -> Mined:
    at, params, miner = context.at, context.params, context.components.role("miner", arm)
    refits = getattr(miner.build(), "refits", False)
    # What came before a start bank has been judged, and must not come back by a refit.
    first = max((number for number in params.start_banks if number <= at.number), default=1) if refits else at.number
    rounds = [Round(at.seed, number) for number in range(first, at.number + 1)]
    tasks = context.tasks + [row.task for each in rounds for row in context.read("control", TaskRow, each)]
    episodes = [row for each in rounds for row in context.minable(arm, each, decisions)]
    kept = [] if refits else [row.skill for row in context.bank_before(arm)]
    limits = params.role_params("miner", arm)
    return mine_skills(context.runner, miner, limits, context.components.embed, at, arm, tasks, episodes, kept)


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
) -> Mined:
    """The bank of what these episodes teach, together with the `kept` skills of an earlier one."""
    played = graded_by_task(episodes)
    lessons = lessons_from(runner, miner, _studies(miner, params, at, tasks, episodes), at)
    curate = partial(_curate, runner, miner) if hasattr(miner.build(), "curate") else None
    flaws = Flaws(Particulars(tasks, played))
    skills, dropped = curated(kept, lessons.skills, flaws, curate, embed, params.max_skills)
    spent = MiningRow(arm, at.seed, at.number, sum(map(len, played.values())), lessons.replays, lessons.faults)
    return Mined(
        bank_of({digest(at, arm, skill.fingerprint): skill for skill in skills}, embed, at, arm), spent, dropped
    )


def _studies(
    miner: Role, params: MinerParams, at: Round, tasks: Sequence[Task], episodes: Sequence[EpisodeRow]
) -> list[MineJob]:
    """A miner that names the type of its notes studies each round once, with replays up to a task's first win."""
    keeps_notes = hasattr(miner.build(), "NOTES")
    version, studies = digest(miner.version, miner.context, source_digest("envrig.agents")) if keeps_notes else "", []
    batches: defaultdict[tuple[str, int], list[EpisodeRow]] = defaultdict(list)
    for row in sorted(episodes, key=lambda row: row.episode_id):
        if row.record.graded:
            batches[row.task_id, row.round or 1 if keeps_notes else at.number].append(row)
    won: set[str] = set()
    for task, number in product(tasks, range(1, at.number + 1)):
        if rows := batches.get((task.id, number)):
            covered = version and digest(version, [(row.key or row.episode_id, row.record.weakness) for row in rows])
            records, replays = [row.record for row in rows], 0 if task.id in won else params.max_replays
            studies.append(MineJob(miner, Round(at.seed, number), task, records, replays, covered))
            won.update(each.task_id for each in records if each.won_first_task)
    return studies


def _curate(
    runner: Runner, miner: Role, bank: Sequence[Skill], new: Sequence[Skill], flaw_in: Callable[[Skill], str]
) -> list[Skill]:
    """The answer of a miner that may call a model by itself is kept."""
    key = miner.is_unmetered and digest("curated", miner.version, miner.context, bank, new, list(map(flaw_in, new)))
    if key and (kept := runner.journal.get(key)):
        return _SKILLS.validate_json(kept)
    skills: list[Skill] = masked(runner.run_here("miner", "curate", lambda: miner.build().curate(bank, new, flaw_in)))
    if key:
        runner.journal.put(key, _SKILLS.dump_json(skills).decode())
    return skills


def _tested(context: RoundContext, arm: str, mined: Mined) -> Mined:
    if not context.params.test_rollouts(arm):
        return mined
    at, before = context.at, context.bank_before(arm)
    playable = graded_by_task(baseline := context.baseline(arm))
    tasks = [task for task in context.tasks if task.id in playable]  # one that only ever broke would tell nothing
    rollouts = context.params.test_rollouts(arm) * len(tasks)
    if not rollouts or {row.skill.fingerprint for row in mined.bank} <= {row.skill.fingerprint for row in before}:
        return mined

    def agent_with(bank: Sequence[SkillRow], task: Task) -> ArmAgent:
        return context.in_training(context.agent_with(bank, arm, [task]))

    tests = SkillTests(context.runner, agent_with, tasks)
    bank, dropped = tests.select(mined.bank, before, baseline, rollouts)
    bank = [
        replace(row, skill_id=digest(at, arm, row.skill.fingerprint), seed=at.seed, round=at.number, arm=arm)
        for row in bank
    ]
    return Mined(bank, mined.spent, [*mined.dropped, *dropped], tests.played)
