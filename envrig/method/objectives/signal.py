"""The cheap objective: mining needs a win beside a loss, and no calibrated rate."""

from collections.abc import Sequence
from dataclasses import dataclass

from envrig.core import Episode
from envrig.method.objectives.trial import Candidate, Objective, Trial, in_turn, outage_in
from envrig.method.protocols import Direction
from envrig.runner.jobs import Plan


@dataclass(frozen=True)
class Signal(Objective):
    rollouts: int

    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        outcomes = {episode.won for episode in baseline}
        return None if len(outcomes) > 1 else "harder" if True in outcomes else "easier"

    def aim(self) -> str:
        return "sometimes wins and sometimes loses"

    def judge(self, trial: Trial) -> Plan[None]:
        return in_turn(trial, self._judge)

    def _judge(self, trial: Trial, rung: Candidate) -> Plan[None]:
        if not (yield from trial.play(rung, self.rollouts)):
            return
        if 0 < rung.wins < len(rung.graded):
            trial.accept(rung, rung.tally)
        elif outage := outage_in(rung):
            rung.rule("broken", outage)
        elif rung.wins:
            rung.rule("too_easy", f"trivial: {rung.tally}")
        else:
            rung.rule("too_hard", f"not shown to be solvable: {rung.tally}")
