"""`envrig check`: the checks, in worker processes."""

from contextlib import closing
from functools import partial
from pathlib import Path

from envrig.core.splits import split_tasks
from envrig.envs.checks.conformance import CheckReport, run_checks
from envrig.experiment import layout
from envrig.experiment.journal_files import open_journal
from envrig.experiment.setup import Setup
from envrig.params import Params
from envrig.runner.journal import Journal
from envrig.runner.progress import Progress


def check_bridge(params: Params) -> CheckReport:
    setup = Setup(params := params.without_roles())
    with setup.make_env() as env:
        tasks = split_tasks(env, params.env.split_seed, params.env.held_out_share)
        setup = Setup(params.model_copy(update={"workers": 1})) if env.one_at_a_time else setup
    # A bridge's Model is paid for, so its calls belong in the experiment's journal and budget.
    is_kept = setup.env_models and layout.PARAMS.is_file()
    with open_journal() if is_kept else closing(Journal(Path(":memory:"))) as journal, Progress("check") as progress:
        return run_checks(tasks, partial(setup.run_on_new_envs, journal, progress=progress))
