"""The offline miner: procedures from wins, and whereabouts from every episode."""

from collections.abc import Sequence
from dataclasses import dataclass

from envrig.core.interface import Task
from envrig.core.model import Ask
from envrig.core.records import Episode
from envrig.core.replay import Replayer
from envrig.core.skill import Skill
from envrig.offline.procedures import procedure_skills
from envrig.offline.shrinking import shrink
from envrig.offline.whereabouts import Survey, survey, whereabouts_skills


@dataclass(frozen=True)
class TaskNotes:
    shrunk_win: Episode | None
    survey: Survey


class OfflineMiner:
    def study(self, task: Task, episodes: Sequence[Episode], replayer: Replayer, ask: Ask) -> TaskNotes:
        wins = sorted((episode for episode in episodes if episode.won), key=lambda win: (len(win.steps), win.id))
        return TaskNotes(next(filter(None, (shrink(win, replayer) for win in wins)), None), survey(episodes))

    def distil(self, notes: Sequence[TaskNotes]) -> list[Skill]:
        wins = [each.shrunk_win for each in notes if each.shrunk_win]
        return procedure_skills(wins) + whereabouts_skills([each.survey for each in notes])
