"""Pick the tasks, and note the versions that later stages depend on."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from envrig.experiment import layout
from envrig.experiment.journal_files import export_unsaved, open_journal
from envrig.experiment.reviews import load_reviews
from envrig.experiment.stage import StageRun
from envrig.method.roles import ROLES
from envrig.method.rows import CallRow, EpisodeRow, MiningRow, SampleRow, TaskRow, WrapperRow
from envrig.method.tasks import scored_tasks, training_sample
from envrig.results.store.replacing import require_replaceable
from envrig.utils.errors import error_summary
from envrig.utils.identity import digest
from envrig.utils.parquet import scan, write_rows

logger = logging.getLogger(__name__)


def tasks(run: StageRun) -> None:
    params = run.params
    require_replaceable(layout.STORE)  # before anything is paid for that could not be stored
    for path in sorted({path for revision in run.revisions.values() for path in revision.edited}):
        logger.info("tasks: %s has changed, so the work that read it is done again.", path)
    stamps: dict[str, str] = {name: run.stamp_of(name).rstrip() for name in ROLES}
    objective = params.designer.model_dump(exclude={"kind", "llm", "max_revisions"})
    stamps["objective"] = digest(objective, run.rollout_config().others, run.links)
    stamps["report"] = digest(run.recorded_params, layout.command_files(CallRow.FILE))
    # `mine` depends on this file in every dvc.yaml, so it also stands for the settings that older ones do not name.
    tests = params.miner.test_rollouts, params.retrieval, params.env.max_steps, stamps["agent"]
    stamps["reviews"] = digest(load_reviews(layout.reviews_path()), params.mining_plays and tests)
    stamps["imports"] = _imports_version() if params.cluster.imported else "unused"
    stamps["banks"] = digest(run.start_banks, params.stop_early)
    played = run.sound_tasks(lambda rows: [r for r in rows if r.role == "training"] + scored_tasks(rows, params.env))
    broken = {row.task_id for row in played if row.broken}
    rows = list({row.task_id: row for row in (*run.select_tasks(broken), *played)}.values())
    write_rows(layout.ALL_TASKS, TaskRow, rows)
    write_rows(layout.TRAINING_TASKS, SampleRow, _samples(run, played))
    write_rows(layout.SCORED_TASKS, TaskRow, [row for row in played if row.role != "training" and not row.broken])
    layout.VERSIONS.write_text(json.dumps(run.versions, indent=2) + "\n", encoding="utf-8")
    for name, version in stamps.items():
        layout.stamp(name).write_text(version + "\n", encoding="utf-8")
    run.check_models()
    _ask_for_retries()
    with open_journal() as journal:
        export_unsaved(journal)
    counts = Counter(row.split for row in rows if not row.broken)
    logger.info("tasks: %s", ", ".join(f"{count} {split}" for split, count in counts.items()))
    for row in rows:
        if row.broken:
            logger.info("tasks: %s is broken and left out: %s", row.task_id, error_summary(row.broken))


def _samples(run: StageRun, screened: Sequence[TaskRow]) -> Iterator[SampleRow]:
    sound = {row.task_id: row.task for row in screened if not row.broken}
    broken = {row.task_id for row in screened if row.broken}
    with run.make_env() as env:
        for seed in run.params.seeds:
            drawn = training_sample(env, run.params.env, seed, broken)
            yield from (SampleRow(seed, task.id, sound[task.id]) for task in drawn)


def _imports_version() -> str:
    from envrig.logs.diagnosis.imported import imports_version  # only here, since this stage runs at every `dvc repro`

    return imports_version(layout.home() / layout.STORE)


def _ask_for_retries() -> None:
    """Raise the count that a stage depends on, if its last run left errors that another try might not have."""
    layout.RETRIES.mkdir(exist_ok=True)
    signs = {stage: [(EpisodeRow.FILE, pl.col("retry"))] for stage in layout.PLAYING_STAGES}
    signs["validate"].append((WrapperRow.FILE, pl.col("retry")))
    signs["mine"].append((MiningRow.FILE, pl.col("faults") > 0))

    def any_left(under: Path, stages: Iterable[str]) -> bool:
        found = ((layout.stage_files(stage, file, [under]), sign) for stage in stages for file, sign in signs[stage])
        return any(scan(path).select(sign.any()).collect().item() for paths, sign in found for path in paths)

    left = {stage: any_left(layout.DATA, [stage]) for stage in signs} | {"rounds": any_left(layout.LATER_ROUNDS, signs)}
    for stage, again in left.items():
        counter = layout.RETRIES / f"{stage}.txt"
        count = int(counter.read_text() or 0) if counter.exists() else 0
        counter.write_text(f"{count + again}\n")
