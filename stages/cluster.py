"""Describe each baseline failure, and group the descriptions."""

from functools import partial

import polars as pl

from envrig.experiment import layout
from envrig.experiment.stage import StageRun
from envrig.logs.diagnosis.imported import imported_findings, join_round
from envrig.method.cluster import run_cluster
from envrig.method.rows import ClusterRow, TaskRow
from envrig.utils.parquet import read_rows


def cluster(run: StageRun) -> None:
    barred = [row.task_id for row in read_rows(layout.ALL_TASKS, TaskRow) if row.role != "training"]
    join = None
    if run.params.cluster.imported:
        join = partial(join_round, imported_findings(layout.home() / layout.STORE, barred))
    run.for_each_seed(partial(run_cluster, join_imported=join), roles=["designer"])
    sizes = run.rows(ClusterRow).select("name", "size").collect()
    run.write_plot("clusters", sizes.group_by("name").agg(pl.sum("size")).sort("name"))
    run.write_metrics({"cluster": {"clusters": len(sizes), "failures": sizes["size"].sum()}})
