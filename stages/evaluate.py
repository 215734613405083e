"""Score each arm on the same unwrapped tasks."""

from functools import partial

from envrig.experiment.stage import StageRun
from envrig.method.evaluate import run_evaluate


def evaluate(run: StageRun) -> None:
    run.for_each_seed(partial(run_evaluate, tasks=run.scored_tasks()), roles=run.keys_of("agent"))
