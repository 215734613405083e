"""What the flows share. Their work runs in processes of its own, which never import Prefect."""

import os
import re
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from envrig.experiment import layout
from envrig.experiment.locking import RUN_PID, BusyError, exclusive_run
from envrig.experiment.shell import QUIET_REPORT, tool_environment
from envrig.utils.errors import EnvrigError
from envrig.utils.masking import masked

ENVRIG = (sys.executable, "-m", "envrig")


class Ran(NamedTuple):
    output: str
    failure: str | None


def run_command(name: str, command: Sequence[str], variables: Mapping[str, str]) -> Ran:
    """As a task of the flow."""
    output: list[str] = []

    # DVC knows what is up to date; a Prefect cache on top could only be wrong.
    @task(name=name, cache_policy=NO_CACHE)
    def work() -> State[None]:
        """A failure is returned as a state, since raising would log a traceback of ours."""
        last_lines: deque[str] = deque(maxlen=5)
        own = tool_environment() | {QUIET_REPORT: "1", RUN_PID: str(os.getpid())} | dict(variables)
        with tempfile.TemporaryFile("w+") as results:
            with subprocess.Popen(command, env=own, stdout=results, stderr=subprocess.PIPE, text=True) as process:
                for line in filter(None, (masked(each.strip()) for each in process.stderr or ())):
                    get_run_logger().info("%s", line)
                    last_lines.append(line)
            results.seek(0)
            output.append(masked(results.read()))
        return Failed(message="\n".join(last_lines)) if process.returncode else Completed()

    state = work(return_state=True)
    return Ran("".join(output), None if state.is_completed() else f"{name} failed. {state.message}")


def publish(key: str, sections: Mapping[str, str]) -> None:
    """Each text in a fence that it cannot close, so that none of it is read as markup."""
    parts = []
    for title, text in sections.items():
        fence = "`" * (3 + max(map(len, re.findall("`+", text)), default=0))
        parts.append(f"## {title}\n\n{fence}\n{text.strip()}\n{fence}")
    create_markdown_artifact("\n\n".join(parts), key=key)


def when_free(wait_minutes: float, work: Callable[[], str | None]) -> State[None]:
    """Do work that returns its failure, if it has one. Skip it if the experiment stays busy."""
    try:
        layout.require_experiment()
        with exclusive_run(60 * wait_minutes):
            failure = work()
    except BusyError as busy:
        return Completed(name="Skipped", message=str(busy))
    except EnvrigError as error:
        failure = str(error)
    return Failed(message=failure) if failure else Completed()
