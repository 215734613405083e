"""The offline miner: procedures or habits from wins, and whereabouts from every episode."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from envrig.agents.offline.commands import discoveries, moves_of, parse
from envrig.agents.offline.procedures import Procedure, plans_for
from envrig.core import Episode, Replayer, Skill, Task
from envrig.core.calls import Generate
from envrig.method.miner.offline.habits import Demonstration, habit_skills
from envrig.method.miner.offline.procedures import procedure_skills
from envrig.method.miner.offline.replays import harmless_replies, shrink
from envrig.method.miner.offline.whereabouts import Sightings, sightings_in, whereabouts_skills

_UNCOVERING_SHARE = 0.05
_RELIABLE = 0.5


@dataclass(frozen=True)
class TaskNotes:
    task_id: str
    demo: Demonstration | None
    is_shrunk: bool
    sightings: Sightings
    uses: Counter[str]  # of each form of command
    finds: Counter[str]  # the uses that uncovered something


class OfflineMiner:
    refits = True  # its skills are counts and weights, which more episodes correct
    NOTES = TaskNotes  # so the journal keeps them, and each round's episodes are studied once

    def study(self, task: Task, episodes: Sequence[Episode], replayer: Replayer, ask: Generate) -> TaskNotes:
        wins = sorted((each for each in episodes if each.won_first_task), key=lambda win: (len(win.steps), win.id))
        shrunk = next(filter(None, (shrink(win, replayer) for win in wins)), None)
        as_played = Demonstration(wins[0], []) if wins else None
        return TaskNotes(
            episodes[0].task_id,
            Demonstration(shrunk, harmless_replies(shrunk, replayer)) if shrunk else as_played,
            shrunk is not None,
            sightings_in(episodes),
            Counter(move.command.form for move in moves_of(*episodes)),
            Counter(move.command.form for move in discoveries(*episodes)),
        )

    def distil(self, notes: Sequence[TaskNotes]) -> list[Skill]:
        notes = _one_per_task(notes)
        wins = [each.demo.win for each in notes if each.demo and each.is_shrunk]
        uses = sum((each.uses for each in notes), Counter[str]())
        finds = sum((each.finds for each in notes), Counter[str]())
        uncovering = {form for form in finds if finds[form] >= _UNCOVERING_SHARE * uses[form]}
        skills = procedure_skills(wins, uncovering)
        procedures = [Procedure.model_validate(skill.data) for skill in skills]
        # One goal for all tasks cannot tell a procedure what to fill in.
        goals_differ = len({win.goal for win in wins}) > 1
        reliable = (
            procedures and goals_differ and fmean(_chance_to_repeat(win, procedures) for win in wins) >= _RELIABLE
        )
        if not reliable and (habits := habit_skills([each.demo for each in notes if each.demo])):
            return habits
        return skills + whereabouts_skills([each.sightings for each in notes])


def _one_per_task(notes: Sequence[TaskNotes]) -> list[TaskNotes]:
    """Those of several rounds as one, with the shortest win."""
    joined: dict[str, TaskNotes] = {}
    for new in notes:
        if old := joined.get(new.task_id):
            best = min(
                old,
                new,
                key=lambda each: (not each.demo, not each.is_shrunk, len(each.demo.win.steps) if each.demo else 0),
            )
            sightings = old.sightings.joined(new.sightings)
            new = replace(best, sightings=sightings, uses=old.uses + new.uses, finds=old.finds + new.finds)
        joined[new.task_id] = new
    return list(joined.values())


def _chance_to_repeat(win: Episode, procedures: Sequence[Procedure]) -> float:
    """That the first plan for the goal takes the win's key steps. It is low where they depend on more than the goal."""
    plan, chance = plans_for(win.goal, procedures)[0], 1.0
    for move in moves_of(win):
        if move.command.form not in plan.search_forms:
            if not plan.is_next(move.command):
                return 0.0
            chance /= len({command.kinds for command in map(parse, move.before) if plan.is_next(command)}) or 1
            plan.advance(move.command)
    return chance
