"""A success rate within limits, by a sequential test over a ladder of variants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from envrig.core import Episode
from envrig.method.objectives.curves import RATES, WinsAndLosses, beliefs
from envrig.method.objectives.trial import Candidate, Objective, Trial, outage_in
from envrig.method.protocols import Direction
from envrig.runner.jobs import Plan

SURE = 0.8  # how probable it must be that a rung is in band
# Giving up is cheap, since the designer can revise. So a rung must look better the more it has cost.
_MIN_HOPE = 0.5  # as a share of the chance of a rung of which nothing is known
_HOPE_PER_ROLLOUT, _MAX_HOPE = 0.02, 0.45
_MIN_ROLLOUTS = 1, 2  # for a first ladder, and for a later one, which may repeat a rung that began unluckily
_PRECEDENT_ROLLOUTS = 2  # what the cluster's other tasks weigh, in choosing a rung


@dataclass(frozen=True)
class Band(Objective):
    """Each rollout goes to the rung likeliest to be in band, until one is sure, all are hopeless, or `most` ran."""

    low: float
    high: float
    most: int
    wants_ladders = True

    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        wins, losses = _tally(baseline)
        if self._in_band([(wins, losses)])[0] >= SURE:
            return None
        return "easier" if wins / len(baseline) < (self.low + self.high) / 2 else "harder"

    def aim(self) -> str:
        return f"wins between {self.low:.0%} and {self.high:.0%} of the time"

    def judge(self, trial: Trial) -> Plan[None]:
        if trial.brief.revision == 0 and trial.stage == "validate":
            # Five rollouts cannot show that the task needs a wrapper at all.
            trial.candidates.insert(len(trial.candidates) if trial.brief.direction == "easier" else 0, Candidate(None))
        hints, least_hope = _hints(trial), _MIN_HOPE * self._in_band([(0, 0)])[0]
        while not (trial.is_settled or trial.has_outage):
            own = _tallies(trial)
            open_rungs = np.array([rung.ruling is None for rung in trial.candidates])
            chances = self._in_band(own) * open_rungs
            best = trial.candidates[int(chances.argmax())]
            if chances.max() >= SURE and (best.graded or not best.row):
                wins, losses = own[int(chances.argmax())]
                trial.accept(best, f"in band with probability {chances.max():.2f}: {wins} of {wins + losses} won")
                continue
            costs = np.array([len(rung.played) for rung in trial.candidates])
            needed = np.minimum(least_hope + _HOPE_PER_ROLLOUT * costs, _MAX_HOPE)
            hopeful = open_rungs & ((chances >= needed) | (costs.sum() < _MIN_ROLLOUTS[bool(trial.brief.attempts)]))
            if not hopeful.any() or costs.sum() >= self.most:
                break
            # The cluster steers the search, and has no say in acceptance.
            promise = (self._in_band(np.add(own, hints).tolist()) + 1) * hopeful
            yield from trial.play(trial.candidates[int(promise.argmax())], 1)
        self._rule_on_the_rest(trial)

    def _in_band(self, tallies: Sequence[WinsAndLosses]) -> NDArray[np.float64]:
        inside = (self.low <= RATES.round(2)) & (RATES.round(2) <= self.high)
        return np.asarray(beliefs(tallies)[:, inside].sum(axis=1).round(6))

    def _rule_on_the_rest(self, trial: Trial) -> None:
        tallies = _tallies(trial)
        for rung, rate, chance in zip(trial.candidates, beliefs(tallies) @ RATES, self._in_band(tallies), strict=True):
            if rung.played and not rung.ruling:
                reason = f"in band with probability {chance:.2f}, of the {SURE} needed: {rung.tally}"
                if outage := outage_in(rung):
                    rung.rule("broken", outage)
                else:
                    rung.rule("too_easy" if rate > (self.low + self.high) / 2 else "too_hard", reason)


def _tally(episodes: Sequence[Episode]) -> WinsAndLosses:
    wins = sum(episode.won for episode in episodes)
    return wins, len(episodes) - wins


def _tallies(trial: Trial) -> list[WinsAndLosses]:
    """A wrapper that is proposed again keeps its earlier rollouts, as the bare task does its baseline."""

    def earlier(rung: Candidate) -> Sequence[Episode]:
        if not rung.row:
            return trial.brief.baseline
        same = (each for each in trial.brief.attempts if each.wrapper.layers == rung.row.layers)
        return [episode for attempt in same for episode in attempt.episodes if episode.graded]

    return [_tally([*rung.graded, *earlier(rung)]) for rung in trial.candidates]


def _hints(trial: Trial) -> NDArray[np.float64]:
    """How the same rung of like ladders fared on the cluster's other tasks, scaled down to a few rollouts."""
    shape = [rung.row and rung.row.expected for rung in trial.candidates]
    total = np.zeros((len(shape), 2))
    for earlier in trial.precedents:
        if [rung.row and rung.row.expected for rung in earlier.candidates] == shape:
            tallies = np.array([_tally(rung.graded if rung.row else ()) for rung in earlier.candidates])
            total += tallies / np.maximum(tallies.sum(axis=1, keepdims=True), 1)
    return np.asarray(total / np.maximum(total.sum(axis=1, keepdims=True) / _PRECEDENT_ROLLOUTS, 1))
