"""`envrig check`: the checks, in worker processes."""

from contextlib import closing
from functools import partial
from pathlib import Path

from envrig.core.splits import split_tasks
from envrig.envs.checks.conformance import CheckReport, run_checks
from envrig.experiment import layout
from envrig.experiment.bridges import model_roles
from envrig.experiment.journal_files import open_journal
from envrig.experiment.setup import Setup
from envrig.models.stand_in import StandIn
from envrig.params import LlmParams, Params
from envrig.runner.gateway import ModelAccess
from envrig.runner.journal import Journal
from envrig.runner.progress import Progress
from envrig.utils.errors import EnvrigError


class _FreeSetup(Setup):
    """Its simulated user is a stand-in, and needs no model."""

    def _llm(self, name: str, arm: str = "") -> LlmParams:
        return LlmParams(model="stand-in")

    def model_access(self, journal: Journal) -> ModelAccess:
        return ModelAccess(StandIn())


def check_bridge(params: Params, spend: bool = False) -> CheckReport:
    if "judge" in model_roles(params.env) and not spend:
        raise EnvrigError(
            "these checks would call the bridge's judge several times for each task. Add --spend to do so."
        )
    kind = Setup if spend else _FreeSetup
    setup = kind(params := params.without_roles())
    with setup.make_env() as env:
        tasks = split_tasks(env, params.env.split_seed, params.env.held_out_share)
        setup = kind(params.model_copy(update={"workers": 1})) if env.one_at_a_time else setup
    # What is paid for belongs in the experiment's journal and budget.
    is_kept = spend and setup.env_models and layout.PARAMS.is_file()
    with open_journal() if is_kept else closing(Journal(Path(":memory:"))) as journal, Progress("check") as progress:
        return run_checks(tasks, partial(setup.run_on_new_envs, journal, progress=progress))
