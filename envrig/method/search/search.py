"""Get a task a win in any wrapper, and then move the start back towards the bare task."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from envrig.core import Action, Contract, Episode, Layer, Stage, Wrapper
from envrig.method.objectives.base import Objective
from envrig.method.objectives.trial import Candidate, Trial
from envrig.method.prechecks.job import PrecheckResult
from envrig.method.rows import Origin
from envrig.method.search.archive import Archive, actions_of
from envrig.method.search.dead_ends import DeadEnds
from envrig.method.search.remedies import remedy_for
from envrig.method.task_trials import TaskTrials
from envrig.runner.jobs import Plan

_PRIOR_TRIES = 4
_ONWARD = "From the most promising point of its own rollouts, and without the steps that lost, the agent wins."
_BACK = "From part of the way along its own win, the agent wins."


@dataclass
class Search:
    """The work on one task.

    Attributes:
        earlier: Its episodes of earlier rounds, from which the search goes on.
        elsewhere: What was tried on other tasks, in this round's earlier waves.
    """

    trials: TaskTrials
    objective: Objective
    earlier: Sequence[Episode] = ()
    elsewhere: Sequence[Candidate] = ()
    _archived: set[str] = field(default_factory=set)

    def run(self) -> Plan[None]:
        yield from self._find_a_win()
        yield from self._move_back()

    def _find_a_win(self) -> Plan[None]:
        """What has worked in the cluster comes first. Then the designer or the search, whichever is likelier to win."""
        brief = self.trials.proposal.brief
        if remedy := remedy_for(brief.task, self.trials.precedents):
            yield from self.objective.judge(self.trials.of_own(remedy, "cluster"))
        archive, searches = Archive(brief.task.goal, brief.max_steps), count(1)
        while self._rollouts_left and not self._accepted:
            is_designers_turn = self._chance_of("designer") >= self._chance_of("search")
            designed = (yield from self.trials.next_designed()) if is_designers_turn else None
            trial = designed or self._searched(archive, next(searches))
            yield from self.objective.judge(replace(trial, candidates=trial.candidates[: self._rollouts_left]))

    def _chance_of(self, origin: Origin) -> float:
        """The share of its wrappers that won on other tasks, and less and less as they fail on this one."""
        other, own = (
            [each for each in candidates if each.row and each.row.origin == origin]
            for candidates in (self.elsewhere, self.trials.candidates)
        )
        first_wins = [each.wins for each in other if not each.from_a_win]
        return (sum(first_wins) + 1) / (len(first_wins) + _PRIOR_TRIES) / (1 + len(own))

    def _searched(self, archive: Archive, number: int) -> Trial:
        if not (wins := [episode for episode in self._episodes if episode.won_first_task]):
            archive.add([episode for episode in self._episodes if episode.id not in self._archived])
            self._archived.update(episode.id for episode in self._episodes)
            return self._trial(archive.next_start(), from_a_win=False)
        # Halfway to the earliest start that has won, and after each loss nearer to it.
        win = min(wins, key=lambda each: (_given_steps(each), len(each.steps)))
        known = _given_steps(win) or len(actions_of(win)) - 1
        return self._trial(actions_of(win)[: known - known // 2**number], from_a_win=True)

    def _move_back(self) -> Plan[None]:
        """Each win halves the Stage, and the last step is the bare task. The wrapper that helps least is kept."""
        first = self._accepted
        designed = first if first and first.row and first.row.origin != "search" else None
        while (won := self._accepted) and won.row and self._rollouts_left:
            if given := _given_steps(win := won.graded[0]):
                trial = self._trial(actions_of(win)[: given // 2], from_a_win=True, designed=designed)
            else:
                trial = self.trials.of_own(Wrapper(layers=[]), "search")
            yield from self.objective.judge(trial)
            if not (trial.is_settled and trial.candidates[0].row):
                return
            won.rule("too_easy", f"{won.summary}, and the agent won with less help too")

    def _trial(self, start: Sequence[Action], from_a_win: bool, designed: Candidate | None = None) -> Trial:
        """With the Contracts of a `designed` wrapper come its measure, and the check of its rollouts for leaks."""
        cluster, row = self.trials.proposal.brief.cluster, designed.row if designed else None
        contracts = [layer for layer in row.layers if isinstance(layer, Contract)] if row else []
        layers: list[Layer] = [Stage(actions=list(start))] if start else []
        (dead_ends := DeadEnds()).add(self._episodes)
        wrapper = Wrapper(
            weakness=row.weakness if row else cluster.name if cluster else "",
            expected=_BACK if from_a_win else _ONWARD,
            layers=[*layers, *(contracts or dead_ends.contracts(start))],
            measure=row.measure if row else None,
        )
        [candidate] = (trial := self.trials.of_own(wrapper, "search")).candidates
        # What holds only the agent's own steps needs no free checks, which would read the solution.
        candidate.precheck = designed.precheck if designed and contracts else PrecheckResult()
        candidate.from_a_win = from_a_win
        return trial

    @property
    def _episodes(self) -> list[Episode]:
        return [*self.earlier, *self.trials.proposal.brief.baseline, *self.trials.episodes]

    @property
    def _accepted(self) -> Candidate | None:
        return next((each for each in self.trials.candidates if each.ruling == "accepted"), None)

    @property
    def _rollouts_left(self) -> int:
        spent = sum(len(candidate.played) for candidate in self.trials.candidates)
        return 0 if self.trials.has_outage else max(self.objective.params.search_rollouts - spent, 0)


def _given_steps(episode: Episode) -> int:
    return len(episode.steps) - len(episode.own_steps)
