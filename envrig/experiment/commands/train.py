"""`envrig train`: GRPO on the wrapped tasks and on the original ones, for as many steps."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from envrig.core import Wrapper
from envrig.experiment.commands.pools import experiment_pool
from envrig.experiment.journal_files import open_journal
from envrig.experiment.setup import Setup
from envrig.method.rows import Round
from envrig.method.tasks import scored_tasks
from envrig.method.train import small_policy
from envrig.method.train.config import History, TrainConfig
from envrig.method.train.tables import curves_table, final_differences, steps_table
from envrig.params import CONTROL, RESHAPED
from envrig.results.report.plots import save_curves
from envrig.results.summary import in_words, scope, shown
from envrig.runner.progress import Progress
from envrig.utils.errors import EnvrigError, require_extra
from envrig.utils.outputs import check_outputs, write_outputs

logger = logging.getLogger(__name__)

_LEARNING_RATE, _MODEL_LEARNING_RATE = 1.0, 1e-6


@dataclass(frozen=True)
class Training:
    """Without a `model`, the offline agent's small policy is trained."""

    model: str | None
    steps: int
    batch: int
    group: int
    learning_rate: float | None


def train(setup: Setup, files: Sequence[Path], how: Training, output: Path) -> tuple[list[pl.DataFrame], list[str]]:
    """Returns the curves and the totals as tables, and what they show in words."""
    if how.model:
        require_extra("train", "envrig train --model", "trl")
    configs = _configs(setup, files, how)
    check_outputs(output / name for name in ("steps.csv", "curves.csv", "curves.svg"))
    for folder in (_model_folder(output, config) for config in configs if how.model):
        if folder.exists():
            raise EnvrigError(f"{folder} holds a model already. Move it, or name another folder with --output.")
    histories = (
        _with_a_model(setup, how.model, configs, output) if how.model else _with_the_small_policy(setup, configs)
    )
    runs = list(zip(configs, histories, strict=True))
    steps, curves = steps_table(runs), curves_table(runs)
    write_outputs({output / "steps.csv": steps.write_csv(), output / "curves.csv": curves.write_csv()})
    save_curves(curves, {"step": "optimiser steps"}, output / "curves.svg")
    logger.info("Wrote the curves to %s.", output)
    seeds = len(setup.params.seeds)
    leads = [
        f"{split}: reshaped - original is {shown(difference, 100, '+')}: {in_words(difference, seeds)}."
        for split, difference in final_differences(runs).items()
    ]
    return [curves, steps.group_by("arm").agg(pl.sum("groups", "mixed_groups", "errors")).sort("arm")], [
        *leads,
        scope(seeds),
    ]


def _configs(setup: Setup, files: Sequence[Path], how: Training) -> list[TrainConfig]:
    rows = setup.sound_tasks(lambda rows: scored_tasks(rows, setup.params.env))
    scored = [row.task for row in rows if not row.broken]
    rate = how.learning_rate or (_MODEL_LEARNING_RATE if how.model else _LEARNING_RATE)
    configs = []
    for seed in setup.params.seeds:
        wrapped = experiment_pool(setup, files, originals=False, at=Round(seed))  # later rounds assume skills
        if not any(entry.layers for entry in wrapped):
            raise EnvrigError(f"seed {seed} has no accepted wrapper. Start with `envrig run`, or name wrapper files.")
        bare = [Wrapper(task_id=entry.task_id, layers=[]) for entry in wrapped]
        for arm, pool in {CONTROL: bare, RESHAPED: wrapped}.items():
            sizes = setup.params.env.max_steps, how.steps, how.batch, how.group
            configs.append(TrainConfig(arm, seed, pool, scored, *sizes, rate))
    return configs


def _with_the_small_policy(setup: Setup, configs: Sequence[TrainConfig]) -> list[History]:
    with (
        open_journal() as journal,
        Progress("train") as progress,
        setup.runner(journal, ["agent"], progress) as runner,
    ):
        return runner.drive([small_policy.train(config) for config in configs])


def _with_a_model(setup: Setup, model: str, configs: Sequence[TrainConfig], output: Path) -> list[History]:
    from envrig.method.train.language_model import ModelTraining

    with setup.make_linked_env() as env:
        return [ModelTraining(model, env, each).run(_model_folder(output, each)) for each in configs]


def _model_folder(output: Path, config: TrainConfig) -> Path:
    return output / f"{config.arm}-seed-{config.seed}"
