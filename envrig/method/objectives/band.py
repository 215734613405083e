"""A success rate within limits, by a sequential test over a ladder of variants."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from envrig.core import Episode
from envrig.method.objectives.base import Objective
from envrig.method.objectives.curves import RATES, WinsAndLosses, beliefs
from envrig.method.objectives.trial import Candidate, Trial, outage_in
from envrig.method.protocols import Direction
from envrig.runner.jobs import Plan

SURE = 0.8  # how probable it must be that a candidate is in band
# Giving up is cheap, since the designer can revise. So a candidate must look better the more it has cost.
_MIN_HOPE = 0.5  # as a share of the chance of a candidate of which nothing is known
_HOPE_PER_ROLLOUT, _MAX_HOPE = 0.02, 0.45
_MIN_ROLLOUTS = 1, 2  # for a first ladder, and for a later one, which may repeat a candidate that began badly
_PRECEDENT_ROLLOUTS = 2  # what the cluster's other tasks weigh, in choosing a candidate


class Band(Objective):
    """Each rollout goes to the candidate likeliest to be in band, until one is sure or none is worth more."""

    wants_ladders = True
    first_wave = 4

    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        wins, losses = _count(baseline)
        if self._in_band([(wins, losses)])[0] >= SURE:
            return None
        return "easier" if wins / len(baseline) < sum(self.params.band) / 2 else "harder"

    def aim(self) -> str:
        return f"wins between {self.params.band[0]:.0%} and {self.params.band[1]:.0%} of the time"

    def judge(self, trial: Trial) -> Plan[None]:
        if trial.brief.revision == 0 and trial.stage == "validate":
            # Five rollouts cannot show that the task needs a wrapper at all.
            trial.candidates.insert(len(trial.candidates) if trial.brief.direction == "easier" else 0, Candidate(None))
        hints, least_hope = _hints(trial), _MIN_HOPE * self._in_band([(0, 0)])[0]
        while not (trial.is_settled or trial.has_outage):
            own = _counts_of(trial)
            is_open = np.array([candidate.ruling is None for candidate in trial.candidates])
            chances = self._in_band(own) * is_open
            best = trial.candidates[int(chances.argmax())]
            if chances.max() >= SURE and (best.graded or not best.row):
                wins, losses = own[int(chances.argmax())]
                trial.accept(best, f"in band with probability {chances.max():.2f}: {wins} of {wins + losses} won")
                continue
            costs = np.array([len(candidate.played) for candidate in trial.candidates])
            needed = np.minimum(least_hope + _HOPE_PER_ROLLOUT * costs, _MAX_HOPE)
            hopeful = is_open & ((chances >= needed) | (costs.sum() < _MIN_ROLLOUTS[bool(trial.brief.attempts)]))
            if not hopeful.any() or costs.sum() >= self.params.band_rollouts:
                break
            # The cluster steers the search, and has no say in acceptance.
            promise = (self._in_band(np.add(own, hints).tolist()) + 1) * hopeful
            yield from trial.play(trial.candidates[int(promise.argmax())], 1)
        self._rule_on_the_rest(trial)

    def _in_band(self, counts: Sequence[WinsAndLosses]) -> NDArray[np.float64]:
        inside = (self.params.band[0] <= RATES.round(2)) & (RATES.round(2) <= self.params.band[1])
        return np.asarray(beliefs(counts)[:, inside].sum(axis=1).round(6))

    def _rule_on_the_rest(self, trial: Trial) -> None:
        counts = _counts_of(trial)
        for candidate, rate, chance in zip(
            trial.candidates, beliefs(counts) @ RATES, self._in_band(counts), strict=True
        ):
            if candidate.played and not candidate.ruling:
                reason = f"in band with probability {chance:.2f}, of the {SURE} needed: {candidate.summary}"
                if outage := outage_in(candidate):
                    candidate.rule("broken", outage)
                else:
                    candidate.rule("too_easy" if rate > sum(self.params.band) / 2 else "too_hard", reason)


def _count(episodes: Sequence[Episode]) -> WinsAndLosses:
    wins = sum(episode.won for episode in episodes)
    return wins, len(episodes) - wins


def _counts_of(trial: Trial) -> list[WinsAndLosses]:
    """A wrapper that is proposed again keeps its earlier rollouts, as the bare task does its baseline."""

    def earlier(candidate: Candidate) -> Sequence[Episode]:
        if not candidate.row:
            return trial.brief.baseline
        same = (each for each in trial.brief.attempts if each.wrapper.layers == candidate.row.layers)
        return [episode for attempt in same for episode in attempt.episodes if episode.graded]

    return [_count([*candidate.graded, *earlier(candidate)]) for candidate in trial.candidates]


def _hints(trial: Trial) -> NDArray[np.float64]:
    """How the same candidate of like ladders fared on the cluster's other tasks, scaled down to a few rollouts."""
    shape = [candidate.row and candidate.row.expected for candidate in trial.candidates]
    total = np.zeros((len(shape), 2))
    for earlier in trial.precedents:
        if [candidate.row and candidate.row.expected for candidate in earlier.candidates] == shape:
            counts = np.array([_count(candidate.graded if candidate.row else ()) for candidate in earlier.candidates])
            total += counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return np.asarray(total / np.maximum(total.sum(axis=1, keepdims=True) / _PRECEDENT_ROLLOUTS, 1))
