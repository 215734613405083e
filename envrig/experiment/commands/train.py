"""`envrig train`: GRPO with wrappers and without, for as many rollouts."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from envrig.core import Wrapper
from envrig.experiment import layout
from envrig.experiment.checkpoints import checkpoint_folder, require_no_other_models
from envrig.experiment.commands.command_run import command_run
from envrig.experiment.commands.pools import experiment_pool, tasks_of
from envrig.experiment.journal_files import commit_files_if_free
from envrig.experiment.setup import Setup
from envrig.method.context import Stored
from envrig.method.rows import Round
from envrig.method.stats import Estimate
from envrig.method.tasks import scored_tasks
from envrig.method.train import small_policy
from envrig.method.train.config import Schedule, TrainConfig, Tuning
from envrig.method.train.tables import Runs, TrainingCurveRow, TrainingStepRow, curve_rows, step_rows
from envrig.params import CONTROL, RESHAPED, Params
from envrig.results.report.plots import save_curves
from envrig.results.store.build import replace_training
from envrig.results.store.query import query_store
from envrig.results.summary import lead_of_training, scope
from envrig.utils.errors import EnvrigError, require_extra
from envrig.utils.identity import digest
from envrig.utils.outputs import check_outputs, write_outputs
from envrig.utils.parquet import write_rows

logger = logging.getLogger(__name__)

Findings = tuple[list[pl.DataFrame], list[str]]

_SEARCH = """SELECT count(*) FROM episodes WHERE seed = {seed} AND round = 1
AND (stage = 'baseline' OR stage = 'validate') AND coalesce(arm, 'reshaped') = 'reshaped'"""


def train(params: Params, files: Sequence[Path], schedule: Schedule, tuning: Tuning | None, output: Path) -> Findings:
    """Without a `tuning`, the offline agent's small policy is trained."""
    if tuning:
        require_extra("train", "envrig train --model", "peft")
    check_outputs(output / name for name in ("steps.csv", "curves.csv", "curves.svg"))
    configs = list(_configs(setup := Setup(params.without_roles()), files, schedule))
    if not tuning:
        with _alone(output):
            return _write(_train_small_policy(setup, configs, output), "the small policy", setup.verifier, output)
    from envrig.experiment.commands.train_model import is_main_process, train_models

    with ExitStack() as held:
        if is_main_process():
            held.enter_context(_alone(output))
        runs = list(zip(configs, train_models(setup, params, tuning, configs, output), strict=True))
        return _write(runs, tuning.model, setup.verifier, output) if is_main_process() else ([], [])


@contextmanager
def _alone(output: Path) -> Iterator[None]:
    try:
        with FileLock(layout.lock(f"train-{digest(str(output.resolve()))}"), timeout=0):
            yield
    except Timeout as error:
        raise EnvrigError(f"another training writes to {output}. Wait for it to end, or stop it.") from error


def _configs(setup: Setup, files: Sequence[Path], schedule: Schedule) -> Iterator[TrainConfig]:
    rows = setup.sound_tasks(
        lambda rows: [*(r for r in rows if r.role == "training"), *scored_tasks(rows, setup.params.env)]
    )
    scored = [row.task for row in rows if row.role != "training" and not row.broken]
    broken = {row.task_id for row in rows if row.broken}
    for seed in setup.params.seeds:
        # Later rounds assume skills.
        pool = experiment_pool(setup, files, originals=False, at=Round(seed), broken=broken)
        tasks = tasks_of(setup, pool)
        bare = [Wrapper(task_id=task.id, layers=[]) for task in tasks]
        is_from_a_run = not files and any(entry.layers for entry in pool)
        spent = query_store(layout.STORE, _SEARCH.format(seed=seed)).rows[0][0] if is_from_a_run else 0
        for arm, entries in {CONTROL: bare, RESHAPED: pool}.items():
            yield TrainConfig(
                arm, seed, arm == RESHAPED, entries, tasks, scored, setup.params.env.max_steps, schedule, spent
            )


def _train_small_policy(setup: Setup, configs: Sequence[TrainConfig], output: Path) -> Runs:
    require_no_other_models(output)
    plans = [small_policy.train(config, checkpoint_folder(setup, config, output)) for config in configs]
    with command_run(setup, "train", ["agent"]) as runner:
        return list(zip(configs, runner.drive(plans), strict=True))


def _write(runs: Runs, policy: str, verifier: str, output: Path) -> Findings:
    name = output.as_posix()
    step_list, curve_list = list(step_rows(name, runs)), list(curve_rows(name, policy, verifier, runs))
    steps = pl.DataFrame(step_list, infer_schema_length=None).drop("name")
    rates = [row for row in curve_list if not row.versus]
    curves = pl.DataFrame(rates, infer_schema_length=None).drop("name", "policy", "versus", "seeds", "verifier_version")
    write_outputs({output / "steps.csv": steps.write_csv(), output / "curves.csv": curves.write_csv()})
    save_curves(curves, {"rollouts": "rollouts per seed"}, output / "curves.svg")
    _store(name, {TrainingStepRow: step_list, TrainingCurveRow: curve_list})
    logger.info("Wrote the curves to %s and to the store. `envrig report` shows them.", output)
    leads = [
        lead_of_training(row.split, Estimate(row.success, row.low, row.high), row.seeds)
        for row in curve_list
        if row.versus and row.step == runs[0][0].schedule.steps
    ]
    totals = steps.group_by("arm").agg(pl.sum("groups", "mixed_groups", "wrapped_groups", "errors")).sort("arm")
    percent = (pl.col("success", "low", "high", "worst_seed", "best_seed").cast(float) * 100).round(1)
    shown = curves.with_columns(percent, pl.col("rollouts").round().cast(int)).rename({"success": "success %"})
    return [shown, totals], [*leads, scope(len({config.seed for config, _ in runs}))]


def _store(name: str, rows: dict[type[Stored], Sequence[Stored]]) -> None:
    """The files stay, since each run builds its store anew."""
    folder, sources = layout.COMMANDS / f"train-{digest(name)}", {}
    for kind, each in rows.items():
        write_rows(file := folder / f"{kind.FILE}.parquet", kind, each)
        sources[kind.FILE] = [file]
    replace_training(layout.STORE, name, sources)
    commit_files_if_free()
