"""`envrig check`: the checks, in worker processes."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from envrig.core.splits import split_tasks
from envrig.envs.checks.conformance import CheckReport, run_checks
from envrig.experiment.setup import Setup
from envrig.params import Params
from envrig.runner.journal import Journal
from envrig.runner.progress import Progress


def check_bridge(params: Params) -> CheckReport:
    setup = Setup(params := params.without_roles())
    with setup.make_env() as env:
        tasks = split_tasks(env, params.env.split_seed, params.env.held_out_share)
        setup = Setup(params.model_copy(update={"workers": 1})) if env.one_at_a_time else setup
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Journal(Path(scratch) / "journal")) as journal,
        Progress("check") as progress,
    ):
        return run_checks(tasks, partial(setup.run_on_new_envs, journal, progress=progress))
