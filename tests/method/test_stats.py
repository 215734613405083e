import random
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toys import Archive

from envrig.method.stats import Score, lower_bound, mean_interval, rate_difference_interval, rate_interval
from envrig.method.tasks import select_tasks, training_sample, training_tasks
from envrig.params import EnvParams

# Measured on real ALFWorld games: six samples of 12 training tasks, three times each.
ORIGINAL = np.array([[67] * 3, [87] * 3, [100, 42, 87], [49, 67, 48], [99, 100, 67], [48, 43, 48]]) / 100
RESHAPED = np.array([[67] * 3, [87] * 3, [100] * 3, [100] * 3, [100] * 3, [100, 92, 100]]) / 100
TRIALS, TASKS = 2000, 134


def scores(table):
    return [Score(seed, task, value) for seed, row in enumerate(table) for task, value in enumerate(row)]


def test_with_one_seed_the_intervals_agree_with_scipy():
    values = [random.Random(n).gauss(0, 1) for n in range(25)]
    test = stats.ttest_1samp(values, 0)
    assert mean_interval(scores([values]))[1:] == pytest.approx(tuple(test.confidence_interval()))
    assert lower_bound(values) == pytest.approx(test.confidence_interval(0.9).low)
    for wins in (0, 7, 25):
        expected = stats.binomtest(wins, 25).proportion_ci(method="wilson")
        assert rate_interval(scores([[1] * wins + [0] * (25 - wins)]))[1:] == pytest.approx(tuple(expected), abs=1e-9)


def test_a_difference_of_rates_has_a_possible_interval_with_some_width():
    assert rate_difference_interval(scores([[0] * 10]))[1:] == (-0.3, 0.3)
    assert rate_difference_interval(scores([[1] * 9 + [-1]])).high == 1


def simulated(seeds):
    """The shares of trials in which the gain and the rate are covered, and in which two equal arms differ."""
    rng, found = np.random.default_rng(seeds), []
    for _ in range(TRIALS):
        sample, (draw, other) = rng.integers(6, size=seeds), rng.integers(3, size=(2, seeds))
        difficulty = rng.random(TASKS)
        reshaped, original, twin = (
            1.0 * (difficulty < rates[:, None])
            for rates in (RESHAPED[sample, draw], ORIGINAL[sample, draw], ORIGINAL[sample, other])
        )
        gain, null = (rate_difference_interval(scores((arm - original).tolist())) for arm in (reshaped, twin))
        rate, truth = rate_interval(scores(reshaped.tolist())), (RESHAPED - ORIGINAL).mean()
        found.append([gain.low <= truth <= gain.high, rate.low <= RESHAPED.mean() <= rate.high, not null.within_noise])
    return np.mean(found, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_intervals_hold_at_the_spread_of_real_games(seeds):
    gain_covered, rate_covered, equals_differ = simulated(seeds)
    assert min(gain_covered, rate_covered) >= 0.93
    assert equals_differ <= 0.07


def test_a_steady_gain_is_found_with_five_seeds():
    rng = np.random.default_rng(0)
    tables = (1.0 * (rng.random((5, TASKS)) < 0.7) - (rng.random((5, TASKS)) < 0.4) for _ in range(100))
    assert sum(rate_difference_interval(scores(table)).low > 0 for table in tables) >= 95


@given(st.integers(1, 20), st.integers(0, 20), st.integers(0, 1000))
def test_a_seed_trains_on_no_dev_or_held_out_task_and_seed_0_on_the_first(train, dev, seed):
    env, params = Archive(), EnvParams(bridge="toys:Archive", train_tasks=train, dev_tasks=dev)
    rows = select_tasks(env, params, [0, seed])
    assert len({row.task_id for row in rows}) == len(rows)
    sample = {task.id for task in training_sample(env, params, seed)}
    assert len(sample) == min(train, 18) and sample <= {row.task_id for row in rows if row.role == "training"}
    assert training_sample(env, params, 0) == training_tasks(env, params)[:train]


def test_seeds_draw_samples_of_their_own_that_grow_with_the_size():
    def sample(seed, size):
        return set(training_sample(Archive(), EnvParams(bridge="toys:Archive", train_tasks=size, dev_tasks=2), seed))

    assert all(sample(one, 5) != sample(other, 5) for one, other in combinations(range(5), 2))
    assert sample(3, 5) < sample(3, 9)
