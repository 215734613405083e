"""Drill a behaviour that the user has named."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from envrig.core import Episode
from envrig.core.measures import measured
from envrig.method.objectives.trial import Candidate, Objective, Trial, in_turn, outage_in
from envrig.method.protocols import Direction
from envrig.method.stats import chance_of_drop
from envrig.runner.jobs import Plan
from envrig.utils.errors import LayerError, SandboxError

MAX_CHANCE = 0.1  # of so large a drop by luck, for a task's first wrapper


@dataclass(frozen=True)
class Weakness(Objective):
    """Keeps a wrapper under which the measure drops and the task is still won. The user's `measure` overrides all."""

    rollouts: int
    behaviour: str
    measure: str = ""

    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        if self.measure and not any(measured(self.measure, episode) for episode in baseline):
            return None
        return "drill"

    def aim(self) -> str:
        return "shows this weakness less often, and still wins"

    def judge(self, trial: Trial) -> Plan[None]:
        return in_turn(trial, self._judge)

    def _judge(self, trial: Trial, rung: Candidate) -> Plan[None]:
        assert rung.row
        if not (yield from trial.run_prechecks(rung)):
            return
        if not (code := self.measure or rung.row.measure):
            rung.rule("broken", "it has no measure of the behaviour")
            return
        try:
            before = [measured(code, episode) for episode in trial.brief.baseline]
            if chance_of_drop(before, [min(0, *before)] * self.rollouts) > _most_chance(trial, rung):
                shown = sum(value > 0 for value in before)
                rung.rule("no_gain", f"only {shown} of {len(before)} unwrapped rollouts show the behaviour")
            elif (yield from trial.play(rung, self.rollouts)):
                self._rule(trial, rung, before, [measured(code, episode) for episode in rung.graded])
        except LayerError as fault:
            rung.rule("broken", str(fault))
        except SandboxError as fault:
            assert rung.precheck
            rung.precheck = replace(rung.precheck, retry=True)  # an outage, so the next run judges it anew
            rung.rule("broken", str(fault))

    def _rule(self, trial: Trial, rung: Candidate, before: Sequence[float], after: Sequence[float]) -> None:
        if outage := outage_in(rung):
            rung.rule("broken", outage)
            return
        chance = chance_of_drop(before, after)
        evidence = f"in the actions that got through, the measure went from {fmean(before):.3g} to {fmean(after):.3g}"
        evidence += f" (p = {chance:.2g}); {rung.tally}"
        if not rung.wins:
            rung.rule("too_hard", f"not shown to be solvable: {evidence}")
        elif chance > _most_chance(trial, rung):
            rung.rule("no_gain", f"no clear improvement: {evidence}")
        else:
            trial.accept(rung, evidence)


def _most_chance(trial: Trial, rung: Candidate) -> float:
    """Halved for each earlier test, or a designer would only have to keep trying."""
    tests = sum(bool(each.episodes) for each in trial.brief.attempts)
    return MAX_CHANCE * 0.5 ** (tests + sum(bool(each.played) for each in trial.candidates if each is not rung))
