"""A first win on each task that is mostly lost, at the fewest rollouts."""

from collections.abc import Sequence
from statistics import fmean

from envrig.core import Episode
from envrig.core.measures import measured
from envrig.method.objectives.base import Objective
from envrig.method.objectives.trial import Candidate, Trial, in_turn, outage_in
from envrig.method.protocols import Direction
from envrig.runner.jobs import Plan
from envrig.utils.errors import LayerError, SandboxError


class Curriculum(Objective):
    """A wrapper gets one rollout: the baseline has the losses to compare with, and a new wrapper teaches more."""

    searches = True
    first_wave = 1

    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        return "easier" if 2 * sum(episode.won for episode in baseline) < len(baseline) else None

    def aim(self) -> str:
        return "wins, by the habit that it has lacked"

    def judge(self, trial: Trial) -> Plan[None]:
        return in_turn(trial, self._judge)

    def _judge(self, trial: Trial, candidate: Candidate) -> Plan[None]:
        if not (yield from trial.play(candidate, 1)):
            return
        if outage := outage_in(candidate):
            candidate.rule("broken", outage)
        elif not candidate.wins:
            candidate.rule("too_hard", f"not shown to be solvable: {candidate.summary}")
        elif candidate.row and (code := self.params.measure or candidate.row.measure):
            _judge_by_measure(trial, candidate, code)
        else:
            trial.accept(candidate, candidate.summary)


def _judge_by_measure(trial: Trial, candidate: Candidate, code: str) -> None:
    """A win that shows the habit as much as the losses did was won by something else."""
    try:
        lost = fmean(measured(code, episode) for episode in trial.brief.baseline if not episode.won)
        won = measured(code, candidate.graded[0])
    except LayerError as error:
        candidate.rule("broken", str(error))
    except SandboxError as error:
        candidate.rule_outage(str(error))
    else:
        evidence = f"the measure is {won:.3g} in its win, and {lost:.3g} in the unwrapped losses"
        if won < lost:
            trial.accept(candidate, evidence)
        else:
            candidate.rule("no_gain", f"it was won, but not by the targeted habit: {evidence}")
