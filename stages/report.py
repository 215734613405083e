"""Build the store, write the page, and print the results."""

import os

import polars as pl

from envrig.experiment import layout
from envrig.experiment.journal_files import open_journal
from envrig.experiment.reviews import load_reviews
from envrig.experiment.shell import QUIET_REPORT
from envrig.experiment.stage import StageRun
from envrig.experiment.status import mark_run_finished
from envrig.experiment.store_sources import store_sources
from envrig.experiment.upgrades import mark_as_current
from envrig.method.gate.promotions import Promotions
from envrig.method.rows import (
    Round,
    TaskRow,
)
from envrig.params import NO_SKILLS
from envrig.results.report.page import write_report
from envrig.results.store.build import build_store
from envrig.results.summary import print_summary, read_figures
from envrig.utils.parquet import read_rows


def report(run: StageRun) -> None:
    run.require_unchanged()
    last = int(layout.ROUND_COUNT.read_text(encoding="utf-8"))
    rounds = [Round(seed, number) for number in range(1, last + 1) for seed in run.params.seeds]
    sources = store_sources([(stage, at) for at in rounds for stage in layout.PAYING_STAGES])
    with open_journal() as journal:
        journal.set_missing_costs(run.endpoints.items())
        later_costs = journal.later_costs()
        if run.models:
            mark_as_current(journal)
    reviews = [(each.decision, each.note, key) for key, each in load_reviews(layout.reviews_path()).items()]
    promotions = Promotions(layout.promotions_folder()).rows()
    provenance = run.provenance(read_rows(layout.ALL_TASKS, TaskRow))
    build_store(layout.STORE, sources, provenance, later_costs, reviews, promotions)
    mark_run_finished()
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
