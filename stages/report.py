"""Build the store, write the page, and print the results."""

import os
from importlib.metadata import version

import polars as pl

from envrig.experiment import layout
from envrig.experiment.journal_files import open_journal
from envrig.experiment.reviews import load_reviews
from envrig.experiment.shell import QUIET_REPORT
from envrig.experiment.stage import StageRun
from envrig.experiment.upgrades import mark_as_current
from envrig.method.context import Stored
from envrig.method.gate.promotions import Promotions
from envrig.method.roles import ROLES
from envrig.method.rows import (
    CallRow,
    ClusterRow,
    DroppedSkillRow,
    EpisodeRow,
    FailureRow,
    MiningRow,
    Round,
    SkillRow,
    TaskRow,
    WrapperRow,
)
from envrig.method.steps import StepRow
from envrig.params import NO_SKILLS
from envrig.results.report.page import write_report
from envrig.results.store.build import build_store
from envrig.results.summary import print_summary, read_figures
from envrig.utils.identity import digest
from envrig.utils.parquet import read_rows

_WRITTEN_BY: dict[type[Stored], tuple[str, ...]] = {
    TaskRow: ("control",),
    EpisodeRow: layout.PLAYING_STAGES,
    StepRow: layout.PLAYING_STAGES,
    CallRow: layout.PAYING_STAGES,
    ClusterRow: ("cluster",),
    FailureRow: ("cluster",),
    WrapperRow: ("validate",),
    SkillRow: ("mine",),
    DroppedSkillRow: ("mine",),
    MiningRow: ("mine",),
}


def report(run: StageRun) -> None:
    run.require_unchanged()
    last = int(layout.ROUND_COUNT.read_text(encoding="utf-8"))
    rounds = [Round(seed, number) for number in range(1, last + 1) for seed in run.params.seeds]
    sources = {
        kind.FILE: [layout.round_folder(stage, at) / f"{kind.FILE}.parquet" for at in rounds for stage in stages]
        for kind, stages in _WRITTEN_BY.items()
    }
    sources[TaskRow.FILE].append(layout.ALL_TASKS)
    for kind in (EpisodeRow.FILE, StepRow.FILE, CallRow.FILE):
        sources[kind] += layout.command_files(kind)
    with open_journal() as journal:
        journal.set_missing_costs(run.endpoints.items())
        later_costs = journal.later_costs()
        if run.models:
            mark_as_current(journal)
    reviews = [(each.decision, each.note, key) for key, each in load_reviews(layout.reviews_path()).items()]
    promotions = Promotions(layout.promotions_folder()).rows()
    build_store(layout.STORE, sources, _provenance(run), later_costs, reviews, promotions)
    write_report(layout.STORE, layout.REPORT)

    metrics, bars = {}, []
    for (split, arm, versus, metric), figure in read_figures(layout.STORE).items():
        if split and metric in ("success", "steps") and versus != NO_SKILLS:
            metrics[f"{split}.{arm}{f'-{versus}' if versus else ''}.{metric}"] = round(figure.value, 4)
            if metric == "success" and not versus:
                bars.append({"arm": f"{split}: {arm}", "success": figure.value})
    run.write_metrics(metrics)
    run.write_plot("success", pl.DataFrame(bars))
    if QUIET_REPORT not in os.environ:
        print_summary(layout.STORE)


def _provenance(run: StageRun) -> dict[str, object]:
    stamps = {role: layout.stamp(role).read_text(encoding="utf-8").splitlines()[0] for role in ROLES}
    return {
        "params": run.recorded_params,
        "envrig_version": version("envrig"),
        "code_version": run.versions["code"],
        "data_version": digest([row.task for row in read_rows(layout.ALL_TASKS, TaskRow)]),
        "model_version": "; ".join(f"{role}: {stamp}" for role, stamp in stamps.items()),
        "verifier_version": run.versions["verifier"],
    }
