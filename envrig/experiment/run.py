"""A run: write the settings, bring the stages up to date, and keep the result."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import typer

from envrig.experiment import layout
from envrig.experiment.forecast import Forecast, forecast
from envrig.experiment.journal_files import exporting_unsaved, open_journal, scratch_journal
from envrig.experiment.locking import RUN_PID, exclusive_run, require_stable_params
from envrig.experiment.run_log import run_log, why_stopped
from envrig.experiment.runs import choose_name, new_named_store, save_run
from envrig.experiment.setup import Setup
from envrig.experiment.shell import DVC, QUIET_REPORT, tool_environment
from envrig.experiment.status import mark_run_finished, mark_run_started
from envrig.experiment.upgrades import AGREED
from envrig.params.file import load_params, params_with_overrides, set_params
from envrig.utils.errors import EnvrigError
from envrig.utils.textfiles import move_over


def run_experiment(settings: Sequence[str], wanted_name: str | None, agreed: bool = False) -> str:
    """Returns the name that the run is kept under."""
    with exclusive_run():
        name = choose_name(wanted_name)
        write_settings(settings)
        confirm_first_spending(agreed)
        run_stages(agreed)
        save_run(name)
        if wanted_name:
            with new_named_store(name) as file:
                move_over(Path(shutil.copyfile(layout.STORE, file.with_name(f".{file.name}.partial"))), file)
    return name


def estimate_run(settings: Sequence[str]) -> Forecast:
    sys.dont_write_bytecode = True  # beside the user's modules
    with scratch_journal():
        found = forecast(Setup(params_with_overrides(layout.PARAMS, settings)))
    return replace(
        found, notes=found.notes + ["These settings are not written: give them to the run too."] * bool(settings)
    )


def run_stages(agreed: bool = False) -> None:
    """`dvc repro`, with all that it prints sent to stderr."""
    mark_run_started()
    with run_log() as log, exporting_unsaved(), require_stable_params():
        variables = (
            tool_environment() | {QUIET_REPORT: "1", RUN_PID: str(os.getpid())} | ({AGREED: "1"} if agreed else {})
        )
        with subprocess.Popen([*DVC, "repro"], env=variables, stdout=sys.__stderr__) as dvc:
            try:
                dvc.wait()
            except KeyboardInterrupt:
                _interrupt(dvc)
                raise
    if dvc.returncode:
        error = EnvrigError("the run stopped, for the reason above. Finished work is kept; run again to resume.")
        error.add_note(f"{why_stopped(log)}\nThe log is {log}".strip())
        raise error
    mark_run_finished()  # DVC skips the stage `report` where the others have written the same again


def _interrupt(dvc: "subprocess.Popen[bytes]") -> None:
    """Ctrl-C reaches DVC and its stage by itself, but a notebook's interrupt may not. DVC has locks to release."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(subprocess.TimeoutExpired):
        dvc.wait(2)
    with suppress(psutil.Error):
        for stage in psutil.Process(dvc.pid).children():
            stage.send_signal(signal.SIGINT)
    dvc.wait()


def confirm_first_spending(
    agreed: bool, setup: Setup | None = None, about: Callable[[Setup], object] = forecast
) -> None:
    """At a terminal, before a hosted model is first called with no budget to stop it."""
    if agreed or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return
    setup = setup or Setup(load_params(layout.PARAMS))
    hosted = [endpoint for endpoint in setup.endpoints.values() if endpoint.is_hosted]
    if setup.budget.is_set or not hosted:
        return
    with open_journal() as journal:
        new = sorted({endpoint.model for endpoint in hosted if not journal.has_called(endpoint)})
    if new:
        with redirect_stdout(sys.stderr):
            print(about(setup))
            if not typer.confirm(f"\nThis calls {' and '.join(new)}, and no budget is set. Go on?"):
                raise EnvrigError("nothing was spent. Set budget.usd or budget.tokens, or add --yes.")


def write_settings(settings: Sequence[str]) -> None:
    if settings:
        set_params(layout.PARAMS, settings, check=lambda params: Setup(params).select_tasks())
    load_params(layout.PARAMS)  # a mistake is better named by us than by DVC
