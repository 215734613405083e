"""The cheap objective: mining needs a win beside a loss, and no calibrated rate."""

from collections.abc import Sequence

from envrig.core import Episode
from envrig.method.objectives.base import Objective
from envrig.method.objectives.trial import Candidate, Trial, in_turn, outage_in
from envrig.method.protocols import Direction
from envrig.runner.jobs import Plan


class Signal(Objective):
    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        outcomes = {episode.won for episode in baseline}
        return None if len(outcomes) > 1 else "harder" if True in outcomes else "easier"

    def aim(self) -> str:
        return "sometimes wins and sometimes loses"

    def judge(self, trial: Trial) -> Plan[None]:
        return in_turn(trial, self._judge)

    def _judge(self, trial: Trial, candidate: Candidate) -> Plan[None]:
        if not (yield from trial.play(candidate, self.params.rollouts)):
            return
        if 0 < candidate.wins < len(candidate.graded):
            trial.accept(candidate, candidate.summary)
        elif outage := outage_in(candidate):
            candidate.rule("broken", outage)
        elif candidate.wins:
            candidate.rule("too_easy", f"trivial: {candidate.summary}")
        else:
            candidate.rule("too_hard", f"not shown to be solvable: {candidate.summary}")
