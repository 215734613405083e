"""Drill a behaviour that the user has named."""

from collections.abc import Sequence
from statistics import fmean

from envrig.core import Episode
from envrig.core.measures import measured
from envrig.method.objectives.base import Objective
from envrig.method.objectives.trial import Candidate, Trial, in_turn, outage_in
from envrig.method.protocols import Direction
from envrig.method.stats import chance_of_drop
from envrig.runner.jobs import Plan
from envrig.utils.errors import LayerError, SandboxError

MAX_CHANCE = 0.1  # of so large a drop by chance, for a task's first wrapper


class Weakness(Objective):
    """Keeps a wrapper under which the measure drops and the task is still won. The user's `measure` overrides all."""

    @property
    def behaviour(self) -> str:
        return self.params.weakness

    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        if self.params.measure and not any(measured(self.params.measure, episode) for episode in baseline):
            return None
        return "drill"

    def aim(self) -> str:
        return "shows this weakness less often, and still wins"

    def judge(self, trial: Trial) -> Plan[None]:
        return in_turn(trial, self._judge)

    def _judge(self, trial: Trial, candidate: Candidate) -> Plan[None]:
        assert candidate.row
        if not (yield from trial.run_prechecks(candidate)):
            return
        if not (code := self.params.measure or candidate.row.measure):
            candidate.rule("broken", "it has no measure of the behaviour")
            return
        try:
            before = [measured(code, episode) for episode in trial.brief.baseline]
            if chance_of_drop(before, [min(0, *before)] * self.params.rollouts) > _max_chance(trial, candidate):
                shown = sum(value > 0 for value in before)
                candidate.rule("no_gain", f"only {shown} of {len(before)} unwrapped rollouts show the behaviour")
            elif (yield from trial.play(candidate, self.params.rollouts)):
                self._rule(trial, candidate, before, [measured(code, episode) for episode in candidate.graded])
        except LayerError as error:
            candidate.rule("broken", str(error))
        except SandboxError as error:
            candidate.rule_outage(str(error))

    def _rule(self, trial: Trial, candidate: Candidate, before: Sequence[float], after: Sequence[float]) -> None:
        if outage := outage_in(candidate):
            candidate.rule("broken", outage)
            return
        chance = chance_of_drop(before, after)
        evidence = f"in the actions that got through, the measure went from {fmean(before):.3g} to {fmean(after):.3g}"
        evidence += f" (p = {chance:.2g}); {candidate.summary}"
        if not candidate.wins:
            candidate.rule("too_hard", f"not shown to be solvable: {evidence}")
        elif chance > _max_chance(trial, candidate):
            candidate.rule("no_gain", f"no clear improvement: {evidence}")
        else:
            trial.accept(candidate, evidence)


def _max_chance(trial: Trial, candidate: Candidate) -> float:
    """Halved for each earlier test, or a designer would only have to keep trying."""
    tests = sum(bool(each.episodes) for each in trial.brief.attempts)
    return MAX_CHANCE * 0.5 ** (tests + sum(bool(each.played) for each in trial.candidates if each is not candidate))
