"""Describe each baseline failure, and group the descriptions."""

import polars as pl

from envrig.experiment import layout
from envrig.experiment.stage import StageRun
from envrig.logs.diagnosis.imported import imported_findings, join_round
from envrig.method.cluster import cluster_failures
from envrig.method.generate import LeadRow
from envrig.method.rows import ClusterRow, FailureRow, Round, TaskRow
from envrig.runner.runner import Runner
from envrig.utils.parquet import read_rows


def cluster(run: StageRun) -> None:
    barred = [row.task_id for row in read_rows(layout.ALL_TASKS, TaskRow) if row.role != "training"]
    imported = imported_findings(layout.home() / layout.STORE, barred) if run.params.cluster.imported else []

    def diagnose(runner: Runner, at: Round) -> None:
        baseline = run.baseline(at, "reshaped")
        clusters, failures = cluster_failures(runner, run.roles["designer"], run.embed, at, baseline)
        run.path(run.name, at, LeadRow).unlink(missing_ok=True)
        if run.params.cluster.imported:
            their_clusters, their_failures, leads = join_round(imported, at, baseline)
            clusters, failures = clusters + their_clusters, failures + their_failures
            run.write(at, LeadRow, leads)
        run.write(at, ClusterRow, clusters)
        run.write(at, FailureRow, failures)

    run.for_each_round(diagnose)
    sizes = run.written(ClusterRow).select("name", "size").collect()
    run.write_plot("clusters", sizes.group_by("name").agg(pl.sum("size")).sort("name"))
    run.write_metrics({"cluster": {"clusters": len(sizes), "failures": sizes["size"].sum()}})
