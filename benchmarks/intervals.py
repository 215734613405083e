"""How well the intervals hold on a real run of many seeds, with one scored split and no errors.

Each trial draws seeds from the run with replacement, so the run's own mean is the truth.
Usage: python benchmarks/intervals.py STORE
"""

import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from envrig.method.stats import Estimate, Score, rate_difference_interval
from envrig.results.store.query import query_store

TRIALS = 2000
WINS = """SELECT arm, seed, (outcome = 'success')::INTEGER FROM episodes
WHERE stage = 'evaluate' AND round = 1 AND arm IN ('original', 'reshaped') ORDER BY task_id"""


def difference(these: list[list[int]], those: list[list[int]]) -> Estimate:
    pairs = enumerate(zip(these, those, strict=True))
    return rate_difference_interval(
        [Score(seed, str(task), a - b) for seed, both in pairs for task, (a, b) in enumerate(zip(*both, strict=True))]
    )


def main(store: Path) -> None:
    wins: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for arm, seed, won in query_store(store, WINS).rows:
        wins[arm][seed].append(won)
    control, reshaped, rng = wins["original"], wins["reshaped"], random.Random(0)
    truth = fmean(fmean(reshaped[seed]) - fmean(control[seed]) for seed in control)
    print(f"{len(control)} seeds, with a mean gain of {truth:+.1%}")
    for count in (3, 5, 10):
        covered = different = 0
        for _ in range(TRIALS):
            drawn, others = (rng.choices(sorted(control), k=count) for _ in range(2))
            _, low, high = difference([reshaped[seed] for seed in drawn], [control[seed] for seed in drawn])
            covered += low <= truth <= high
            different += not difference(*([control[seed] for seed in each] for each in (drawn, others))).within_noise
        print(
            f"{count} seeds: gain covered in {covered / TRIALS:.1%}, control unlike itself in {different / TRIALS:.1%}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
