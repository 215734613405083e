"""The offline miner: procedures from wins, and whereabouts from every episode."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from envrig.core.interface import Task
from envrig.core.model import Ask
from envrig.core.records import Episode
from envrig.core.replay import Replayer
from envrig.core.skill import Skill
from envrig.offline.commands import discoveries, moves_of
from envrig.offline.procedures import procedure_skills
from envrig.offline.shrinking import shrink
from envrig.offline.whereabouts import Survey, survey, whereabouts_skills

_UNCOVERING_SHARE = 0.05


@dataclass(frozen=True)
class TaskNotes:
    shrunk_win: Episode | None
    survey: Survey
    uses: Counter[str]  # of each form of command
    finds: Counter[str]  # the uses that uncovered something


class OfflineMiner:
    def study(self, task: Task, episodes: Sequence[Episode], replayer: Replayer, ask: Ask) -> TaskNotes:
        wins = sorted((episode for episode in episodes if episode.won), key=lambda win: (len(win.steps), win.id))
        return TaskNotes(
            next(filter(None, (shrink(win, replayer) for win in wins)), None),
            survey(episodes),
            Counter(move.command.form for episode in episodes for move in moves_of(episode)),
            Counter(move.command.form for episode in episodes for move in discoveries(episode)),
        )

    def distil(self, notes: Sequence[TaskNotes]) -> list[Skill]:
        wins = [each.shrunk_win for each in notes if each.shrunk_win]
        uses = sum((each.uses for each in notes), Counter[str]())
        finds = sum((each.finds for each in notes), Counter[str]())
        uncovering = {form for form in finds if finds[form] >= _UNCOVERING_SHARE * uses[form]}
        return procedure_skills(wins, uncovering) + whereabouts_skills([each.survey for each in notes])
