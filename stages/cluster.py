"""Describe each baseline failure, and group the descriptions."""

import polars as pl

from envrig.embedding import Embedder
from envrig.experiment.stage import StageRun, run_stage
from envrig.method.clustering import cluster_failures
from envrig.method.rows import ClusterRow, EpisodeRow, FailureRow


def cluster(run: StageRun) -> None:
    embed = Embedder(run.params.embedding.model)
    with run.runner() as runner:
        for at in run.rounds:
            clusters, failures = cluster_failures(runner, run.designer, embed, at, run.read("baseline", at, EpisodeRow))
            run.write(at, ClusterRow, clusters)
            run.write(at, FailureRow, failures)
    sizes = run.written(ClusterRow).select("name", "size").collect()
    run.write_plot("clusters", sizes.group_by("name").agg(pl.sum("size")).sort("name"))
    run.write_metrics({"cluster": {"clusters": len(sizes), "failures": sizes["size"].sum()}})


if __name__ == "__main__":
    run_stage("cluster", cluster)
