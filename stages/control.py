"""Spend on the original tasks what the wrappers cost."""

from envrig.experiment.stage import StageRun
from envrig.method.control import run_control


def control(run: StageRun) -> None:
    run.for_each_seed(run_control, roles=["agent"])
    run.write_metrics({"control": run.outcome_counts()})
