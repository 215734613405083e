"""Histories of training as tables."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import polars as pl

from envrig.method.stats import Estimate, Score, rate_difference_interval, rate_interval
from envrig.method.train.config import History, TrainConfig

Runs = Sequence[tuple[TrainConfig, History]]


def steps_table(runs: Runs) -> pl.DataFrame:
    """A group whose rewards are all alike gives no gradient, so `mixed_groups` is what a step learnt from."""
    rows = []
    for config, history in runs:
        for step, groups in enumerate(history.groups, 1):
            graded = [[reward for reward in group if reward is not None] for group in groups]
            rewards = [reward for group in graded for reward in group]
            rows.append(
                {"arm": config.arm, "seed": config.seed, "step": step}
                | {"reward": fmean(rewards) if rewards else None, "errors": sum(map(len, groups)) - len(rewards)}
                | {"groups": len(groups), "mixed_groups": sum(len(set(group)) > 1 for group in graded)}
            )
    return pl.DataFrame(rows, infer_schema_length=None)


def curves_table(runs: Runs) -> pl.DataFrame:
    rows = []
    for (split, arm, step), wins in sorted(_wins(runs).items()):
        scores = [Score(*place, won) for place, won in wins.items()]
        by_seed = [fmean(each.value for each in scores if each.seed == seed) for seed in {seed for seed, _ in wins}]
        rows.append((split, arm, step, *rate_interval(scores, trained=step > 0), min(by_seed), max(by_seed)))
    columns = ["split", "arm", "step", "success", "low", "high", "worst_seed", "best_seed"]
    return pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)


def final_differences(runs: Runs) -> dict[str, Estimate]:
    """By split, `reshaped` less `original` after the last step, on the tasks where both were graded."""
    wins, last = _wins(runs), runs[0][0].steps
    found = {}
    for split in sorted({split for split, _, _ in wins}):
        ours, control = wins[split, "reshaped", last], wins[split, "original", last]
        if paired := [Score(*place, won - control[place]) for place, won in ours.items() if place in control]:
            found[split] = rate_difference_interval(paired)
    return found


def _wins(runs: Runs) -> defaultdict[tuple[str, str, int], dict[tuple[int, str], bool]]:
    """By split, arm and step, and then by seed and task."""
    found: defaultdict[tuple[str, str, int], dict[tuple[int, str], bool]] = defaultdict(dict)
    for config, history in runs:
        for step, wins in history.wins.items():
            for task, won in zip(config.scored, wins, strict=True):
                if won is not None:
                    found[task.split, config.arm, step][config.seed, task.id] = won
    return found
