"""A miner's notes on each task, and the skills that it distils from them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter

from envrig.core import Environment, Episode, Replayer, Skill, Task
from envrig.method.roles import Role
from envrig.method.rows import Round
from envrig.runner.jobs import CachedJob
from envrig.runner.runner import Runner
from envrig.utils.identity import digest
from envrig.utils.masking import masked

logger = logging.getLogger(__name__)
Notes = TypeVar("Notes")


@dataclass(frozen=True)
class TaskNotes(Generic[Notes]):
    """`notes` is empty if the environment hung or died, and `fault` is set whenever it broke."""

    notes: list[Notes]
    replays: int = 0
    fault: str | None = None


class Lessons(NamedTuple):
    """What a miner distilled from all tasks, the replays that it took, and the tasks on which the environment broke."""

    skills: list[Skill]
    replays: int
    faults: int


_LESSONS = TypeAdapter(Lessons)


@dataclass(frozen=True)
class MineJob(CachedJob[TaskNotes[Any]]):
    """The miner's notes on one task. They are kept where they have a `version`, and the miner names their type."""

    LABEL = "tasks"
    ROLE = "miner"

    miner: Role
    round: Round
    task: Task
    episodes: Sequence[Episode]
    max_replays: int
    version: str = ""

    @property
    def id(self) -> str:
        return digest("study", self.round, self.task.id)

    @cached_property
    def journal_key(self) -> str | None:
        return digest("notes", self.version, self.max_replays) if self.version else None

    def run(self, env: Environment) -> TaskNotes[Any]:
        replayer = Replayer(env, self.max_replays)
        notes = self.miner.build().study(self.task, self.episodes, replayer, self.miner.ask)
        return TaskNotes([notes], replayer.used, replayer.fault)

    def masked(self, result: TaskNotes[Any]) -> TaskNotes[Any]:
        return result  # episodes and replays are masked already

    def is_final(self, result: TaskNotes[Any]) -> bool:
        return not result.fault

    def to_json(self, result: TaskNotes[Any]) -> str:
        return _adapter(self.miner.load().NOTES).dump_json(result, exclude_defaults=True).decode()

    def from_json(self, text: str) -> TaskNotes[Any]:
        return _adapter(self.miner.load().NOTES).validate_json(text)

    def crashed(self, reason: str) -> TaskNotes[Any]:
        return TaskNotes([], fault=reason)


@cache
def _adapter(notes: Any) -> TypeAdapter[TaskNotes[Any]]:
    return TypeAdapter(TaskNotes[notes])


def lessons_from(runner: Runner, miner: Role, studies: Sequence[MineJob], at: Round) -> Lessons:
    """Only the studies of the round `at` count as its replays."""
    if not miner.is_unmetered:
        return _lessons(runner, miner, studies, at)
    # It may call a model by itself. Its notes can be any object, so only what it distils is kept.
    key = digest("lessons", miner.version, studies)
    if kept := runner.journal.get(key):
        return _LESSONS.validate_json(kept)
    lessons = _lessons(runner, miner, studies, at)
    if not lessons.faults:
        runner.journal.put(key, _LESSONS.dump_json(lessons).decode())
    return lessons


def _lessons(runner: Runner, miner: Role, studies: Sequence[MineJob], at: Round) -> Lessons:
    studied = list(zip(studies, runner.run(studies), strict=True))
    faults = {study.task.id: each.fault for study, each in studied if each.fault}
    for task_id, fault in faults.items():
        logger.warning("the mining of %s was cut short: %s", task_id, fault)
    notes = [note for _, each in studied for note in each.notes]
    skills = runner.run_here("miner", "distil", lambda: miner.build().distil(notes))
    return Lessons(masked(skills), sum(each.replays for study, each in studied if study.round == at), len(faults))
