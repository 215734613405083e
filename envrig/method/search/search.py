"""Get a task a win in any wrapper, and then move the start back towards the bare task."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from envrig.core import Action, Contract, Episode, Layer, Stage, Wrapper
from envrig.method.objectives.base import Objective
from envrig.method.objectives.trial import Candidate, Trial
from envrig.method.rows import Origin
from envrig.method.search.archive import Archive, actions_of
from envrig.method.search.dead_ends import against_dead_ends
from envrig.method.search.remedies import remedy_for
from envrig.method.trials import TaskTrials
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

    def run(self) -> Plan[None]:
        yield from self._find_a_win()
        yield from self._move_back()

    def _find_a_win(self) -> Plan[None]:
        """What has worked in the cluster comes first. Then the designer or the search, whichever is likelier to win."""
        brief = self.trials.proposal.brief
        if remedy := remedy_for(brief.task, self.trials.precedents):
            yield from self.objective.judge(self.trials.of_own(remedy, "cluster"))
        archive, searches = Archive(brief.task.goal, brief.max_steps), count(1)
        while self._may_go_on and not self._accepted:
            is_designers_turn = self._chance_of("designer") >= self._chance_of("search")
            designed = (yield from self.trials.next_designed()) if is_designers_turn else None
            yield from self.objective.judge(designed or self._searched(archive, next(searches)))

    def _chance_of(self, origin: Origin) -> float:
        """The share of its wrappers that won on other tasks, and less and less as they fail on this one."""
        other, own = (
            [each for each in candidates if each.row and each.row.origin == origin]
            for candidates in (self.elsewhere, self.trials.candidates)
        )
        other = [each for each in other if each.row and each.row.expected != _BACK]  # those began from a known win
        return (sum(each.wins for each in other) + 1) / (len(other) + _PRIOR_TRIES) / (1 + len(own))

    def _searched(self, archive: Archive, number: int) -> Trial:
        if wins := [episode for episode in self._episodes if episode.won_first_task]:
            # Halfway to the earliest start that has won, and after each loss nearer to it.
            win = min(wins, key=lambda each: (len(each.steps) - len(each.own_steps), len(each.steps)))
            known = len(win.steps) - len(win.own_steps) or len(actions_of(win)) - 1
            return self._trial(actions_of(win)[: known - known // 2**number], [], _BACK)
        return self._trial(archive.next_start(self._episodes), [], _ONWARD)

    def _move_back(self) -> Plan[None]:
        """Each win halves the Stage, and the last step is the bare task. The wrapper that helps least is kept."""
        while (won := self._accepted) and won.row and self._may_go_on:
            win = won.graded[0]
            if given := len(win.steps) - len(win.own_steps):
                contracts = [each for each in won.row.layers if isinstance(each, Contract)]
                trial = self._trial(actions_of(win)[: given // 2], contracts * (won.row.origin != "search"), _BACK)
            else:
                trial = self.trials.of_own(Wrapper(layers=[]), "search")
            yield from self.objective.judge(trial)
            if not (trial.is_settled and trial.candidates[0].row):
                return
            won.rule("too_easy", f"{won.summary}, and the agent won with less help too")

    def _trial(self, start: Sequence[Action], contracts: Sequence[Contract], expected: str) -> Trial:
        layers: list[Layer] = [Stage(actions=list(start))] if start else []
        layers += contracts or against_dead_ends(self._episodes, start)
        cluster = self.trials.proposal.brief.cluster
        wrapper = Wrapper(weakness=cluster.name if cluster else "", expected=expected, layers=layers)
        return self.trials.of_own(wrapper, "search")

    @property
    def _episodes(self) -> list[Episode]:
        return [*self.earlier, *self.trials.proposal.brief.baseline, *self.trials.episodes]

    @property
    def _accepted(self) -> Candidate | None:
        return next((each for each in self.trials.candidates if each.ruling == "accepted"), None)

    @property
    def _may_go_on(self) -> bool:
        spent = sum(len(candidate.played) for candidate in self.trials.candidates)
        return spent < self.objective.params.search_rollouts and not self.trials.has_outage
