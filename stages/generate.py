"""Propose first wrappers for the tasks that the objective wants changed."""

from envrig.experiment.stage import StageRun
from envrig.method.generate import run_generate


def generate(run: StageRun) -> None:
    run.for_each_seed(run_generate, roles=["designer"])
