"""Roll out each training task as it is."""

from envrig.experiment.stage import StageRun
from envrig.method.baseline import run_baseline


def baseline(run: StageRun) -> None:
    run.for_each_seed(run_baseline, roles=["agent"])
    run.write_metrics({"baseline": run.outcome_counts()})
