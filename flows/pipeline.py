"""The pipeline as a Prefect flow: one task per DVC stage, so that it shares its cache with `dvc repro`."""

import subprocess
from collections import deque

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed
from ruamel.yaml import YAML

from envrig.errors import EnvrigError, exit_on_error
from envrig.experiment import layout
from envrig.experiment.recovery import clear_wreckage
from envrig.experiment.runs import QUIET_REPORT
from envrig.experiment.tools import DVC, tool_environment
from envrig.store.summary import print_summary


# DVC knows what is up to date; a Prefect cache on top could only be wrong.
@task(task_run_name="{stage}", cache_policy=NO_CACHE)
def reproduce_stage(stage: str) -> State[None]:
    """Bring one stage up to date. A failure is returned as a state, since raising would log a traceback of ours."""
    last_lines: deque[str] = deque(maxlen=5)
    with subprocess.Popen(
        [*DVC, "repro", "--single-item", stage],
        env=tool_environment() | {QUIET_REPORT: "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as dvc:
        for line in filter(None, map(str.strip, dvc.stdout or ())):
            get_run_logger().info("%s", line)
            last_lines.append(line)
    return Failed(message="\n".join(last_lines)) if dvc.returncode else Completed()


@flow(name="envrig")
def pipeline() -> State[None]:
    """Bring the experiment in the working directory up to date."""
    layout.require_experiment()
    clear_wreckage()
    for stage in YAML(typ="safe").load(layout.PIPELINE)["stages"]:
        state = reproduce_stage(stage, return_state=True)
        if not state.is_completed():
            return Failed(message=f"The stage {stage} failed. {state.message}")
    return Completed()


if __name__ == "__main__":
    with exit_on_error():
        if not pipeline(return_state=True).is_completed():
            raise EnvrigError("the flow stopped, for the reason above. Finished work is kept; run again to resume.")
        print_summary(layout.STORE)
