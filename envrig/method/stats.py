"""Intervals and tests. The task is the unit, since its rollouts share too much to count as independent.

SciPy is imported where it is used: that is slow, and most processes need none of this.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

MIN_TASKS = 10
# Training is lumpy: a sample of tasks teaches a skill or it does not. So a few seeds often agree by chance, and
# Student's t alone covers too seldom. This much of the scale, over the number of seeds, stands for those not yet seen.
_UNSEEN_SEEDS = 0.8
_SHUFFLES = 10_000


class Score(NamedTuple):
    """One seed's value on one scored task."""

    seed: int
    task_id: str
    value: float


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def within_noise(self) -> bool:
        return self.low is None or self.high is None or self.low <= 0 <= self.high


def rate_interval(scores: Sequence[Score], trained: bool = True) -> Estimate:
    """A 95% interval over tasks and, with several, over seeds. Without training, a seed is only one more rollout."""
    over_tasks = _wilson(_means(scores, lambda each: each.task_id))
    return _clipped(_with_seeds(over_tasks, scores, scale=1) if trained else over_tasks, 0, 1)


def rate_difference_interval(differences: Sequence[Score]) -> Estimate:
    """The same for paired differences of a rate. Where all n tasks agree, up to 3 in n others may still differ."""
    by_task = _means(differences, lambda each: each.task_id)
    value, low, high = _student(by_task)
    if low is not None and max(by_task) - min(by_task) < 1e-9:
        low, high = value - 3 / len(by_task), value + 3 / len(by_task)
    return _clipped(_with_seeds(Estimate(value, low, high), differences, scale=1), -1, 1)


def mean_interval(scores: Sequence[Score]) -> Estimate:
    """The same for a quantity without limits. Its scale is two standard deviations, as 1 is for an even rate."""
    over_tasks = _student(_means(scores, lambda each: each.task_id))
    scale = 2 * float(np.std([each.value for each in scores]))
    return _with_seeds(over_tasks, scores, scale)


def with_further_seeds(difference: Estimate, scores: Sequence[Score]) -> Estimate:
    """For a difference of rates whose other side has seeds of its own, which no pairing cancels."""
    return _clipped(_with_seeds(difference, scores, scale=1), -1, 1)


def least_margin(seeds: int) -> float:
    """That of a rate or a difference of rates, however well the seeds agree."""
    return _UNSEEN_SEEDS / seeds


def pass_k(wins: int, rollouts: int, k: int) -> float:
    """The chance that k rollouts of a task all win, estimated without bias as in tau-bench."""
    return math.comb(wins, k) / math.comb(rollouts, k)


def detectable(difference: Estimate, least: float = 0) -> float:
    """The true difference that shows four times in five: beyond an interval of this width, and as at least `least`."""
    if difference.low is None or difference.high is None:
        return 1
    margin = max(difference.value - difference.low, difference.high - difference.value)
    return min(max(margin, least) + margin * NormalDist().inv_cdf(0.8) / NormalDist().inv_cdf(0.975), 1)


def lower_bound(values: Sequence[float], confidence: float = 0.95) -> float:
    """Student's one-sided bound on the mean."""
    return fmean(values) - _margin(values, confidence)


def sign_test(better: int, worse: int) -> float:
    """The chance of so uneven a split, either way, where there is no effect."""
    from scipy.stats import binomtest

    return float(binomtest(better, better + worse).pvalue) if better + worse else 1.0


def chance_of_lead(ahead: int, behind: int) -> float:
    """The sign test for one side."""
    return sum(math.comb(ahead + behind, count) for count in range(behind + 1)) / (1 << (ahead + behind))


def discoveries(splits: Sequence[tuple[int, int]], false_share: float) -> list[bool]:
    """Which of many sign tests stand, after Benjamini and Hochberg."""
    from scipy.stats import false_discovery_control

    # One on too few tasks cannot pass in any case, and so need not raise the bar for the others.
    testable = [at for at, split in enumerate(splits) if sign_test(sum(split), 0) <= false_share]
    corrected = false_discovery_control([sign_test(*splits[at]) for at in testable]) if testable else []
    found = {at for at, chance in zip(testable, corrected, strict=True) if chance <= false_share}
    return [at in found for at in range(len(splits))]


def chance_of_drop(before: Sequence[float], after: Sequence[float]) -> float:
    """A one-sided permutation test of the means."""
    shuffled = np.random.default_rng(0).permuted(np.tile([*before, *after], (_SHUFFLES, 1)), axis=1)
    return float(np.mean(shuffled[:, : len(before)].sum(axis=1) >= sum(before) - 1e-9))


def _with_seeds(over_tasks: Estimate, scores: Sequence[Score], scale: float) -> Estimate:
    """The margins for tasks, for the seeds' spread and for unseen seeds add as independent errors do."""
    value, low, high = over_tasks
    by_seed = _means(scores, lambda each: each.seed)
    if low is None or high is None or len(by_seed) < 2:
        return over_tasks
    margins = _margin(by_seed, 0.975), scale * least_margin(len(by_seed))
    return Estimate(value, value - math.hypot(value - low, *margins), value + math.hypot(high - value, *margins))


def _student(values: Sequence[float]) -> Estimate:
    mean = fmean(values)
    if len(values) < MIN_TASKS:
        return Estimate(mean)
    margin = _margin(values, 0.975)
    return Estimate(mean, mean - margin, mean + margin)


def share_interval(rate: float, count: int, confidence: float) -> Estimate:
    """Wilson's."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (rate + z**2 / (2 * count)) / (1 + z**2 / count)
    margin = z * math.sqrt(rate * (1 - rate) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return Estimate(rate, centre - margin, centre + margin)


def _wilson(rates: Sequence[float]) -> Estimate:
    """It keeps a width at 0% and 100%. With several rollouts of a task it errs on the wide side."""
    rate, count = fmean(rates), len(rates)
    return Estimate(rate) if count < MIN_TASKS else share_interval(rate, count, 0.95)


def _margin(values: Sequence[float], quantile: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(len(values) - 1, quantile) * np.std(values, ddof=1)) / math.sqrt(len(values))


def _means(scores: Iterable[Score], key: Callable[[Score], object]) -> list[float]:
    groups = defaultdict(list)
    for score in scores:
        groups[key(score)].append(score.value)
    return [fmean(values) for values in groups.values()]


def _clipped(estimate: Estimate, least: float, most: float) -> Estimate:
    value, low, high = estimate
    return estimate if low is None or high is None else Estimate(value, max(low, least), min(high, most))
