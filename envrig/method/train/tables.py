"""Finished trainings as rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

from envrig.method.stats import Score, rate_difference_interval, rate_interval
from envrig.method.train.config import TrainConfig
from envrig.method.train.state import TrainState
from envrig.params import CONTROL, RESHAPED

Runs = Sequence[tuple[TrainConfig, TrainState]]


@dataclass(frozen=True)
class TrainingStepRow:
    """A group whose rewards are all alike gives no gradient, so `mixed_groups` is what a step learnt from."""

    FILE: ClassVar = "training_steps"

    name: str
    arm: str
    seed: int
    step: int
    reward: float | None
    errors: int
    groups: int
    mixed_groups: int
    wrapped_groups: int


@dataclass(frozen=True)
class TrainingCurveRow:
    """An arm's success, or with `versus` a paired difference."""

    FILE: ClassVar = "training_curves"

    name: str
    policy: str
    split: str
    arm: str
    versus: str | None
    step: int
    success: float
    low: float | None
    high: float | None
    worst_seed: float
    best_seed: float
    rollouts: float
    seeds: int
    errors: int
    verifier_version: str


def step_rows(name: str, runs: Runs) -> Iterator[TrainingStepRow]:
    for config, state in runs:
        for step, groups in enumerate(state.groups, 1):
            graded = [[reward for reward in group.rewards if reward is not None] for group in groups]
            rewards = [reward for group in graded for reward in group]
            yield TrainingStepRow(
                name,
                config.arm,
                config.seed,
                step,
                reward=fmean(rewards) if rewards else None,
                errors=config.schedule.rollouts_per_step - len(rewards),
                groups=len(groups),
                mixed_groups=sum(len(set(group)) > 1 for group in graded),
                wrapped_groups=sum(group.is_wrapped for group in groups),
            )


def curve_rows(name: str, policy: str, verifier: str, runs: Runs) -> Iterator[TrainingCurveRow]:
    """A difference is taken on the tasks that were graded in both arms."""
    wins: defaultdict[tuple[str, str, int], dict[tuple[int, str], bool]] = defaultdict(dict)
    rollouts: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for config, state in runs:
        for own_step, step in config.scorings.items():
            rollouts[config.arm, step].append(config.rollouts_until(own_step))
            for task, won in zip(config.scored, state.wins[own_step], strict=True):
                if won is not None:
                    wins[task.split, config.arm, step][config.seed, task.id] = won

    def row(split: str, arm: str, versus: str | None, step: int, scores: Sequence[Score]) -> TrainingCurveRow:
        value, *ends = rate_difference_interval(scores) if versus else rate_interval(scores, trained=step > 0)
        low, high = (end and round(end, 9) for end in ends)
        seeds = [fmean(each.value for each in scores if each.seed == seed) for seed in {each.seed for each in scores}]
        spread = min(seeds), max(seeds), fmean(rollouts[arm, step]), len(seeds)
        errors = sum(task.split == split for config, _ in runs if config.arm == arm for task in config.scored) - len(
            scores
        )
        return TrainingCurveRow(name, policy, split, arm, versus, step, value, low, high, *spread, errors, verifier)

    for (split, arm, step), own in sorted(wins.items()):
        yield row(split, arm, None, step, [Score(*place, won) for place, won in own.items()])
        control = wins[split, CONTROL, step] if arm == RESHAPED and step else {}
        if paired := [Score(*place, won - control[place]) for place, won in own.items() if place in control]:
            yield row(split, arm, CONTROL, step, paired)
