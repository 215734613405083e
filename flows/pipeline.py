"""The pipeline as a Prefect flow: one task per DVC stage, so that it shares its cache with `dvc repro`."""

from collections.abc import Mapping

from prefect import flow
from prefect.client.schemas.objects import State
from ruamel.yaml import YAML

from envrig.experiment import layout
from envrig.experiment.journal_files import exporting_unsaved
from envrig.experiment.locking import require_stable_params
from envrig.experiment.shell import DVC
from envrig.results.summary import print_summary
from envrig.utils.errors import EnvrigError, exit_on_error

from .commands import run_command, when_free


def reproduce_stages(variables: Mapping[str, str]) -> str | None:
    """Why a stage failed, if one did."""
    with exporting_unsaved(), require_stable_params():
        for stage in YAML(typ="safe").load(layout.PIPELINE)["stages"]:
            if failure := run_command(stage, [*DVC, "repro", "--single-item", stage], variables).failure:
                return failure
    return None


@flow(name="envrig")
def pipeline() -> State[None]:
    """Bring the experiment in the working directory up to date."""
    return when_free(0, lambda: reproduce_stages({}))


if __name__ == "__main__":
    with exit_on_error():
        if (state := pipeline(return_state=True)).name != "Completed":
            raise EnvrigError(f"the flow stopped: {state.message}\nFinished work is kept; run again to resume.")
        print_summary(layout.STORE)
