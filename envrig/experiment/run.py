"""`envrig run`: write the settings, bring the stages up to date, and keep the run."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import typer

from envrig.experiment import layout
from envrig.experiment.forecast import print_forecast
from envrig.experiment.journal_files import exporting_unsaved, open_journal
from envrig.experiment.locking import exclusive_run
from envrig.experiment.runs import choose_name, reproduce, save_run
from envrig.experiment.setup import Setup
from envrig.models.endpoints import address_of, is_hosted
from envrig.params.file import load_params, set_params
from envrig.results.summary import print_summary
from envrig.utils.errors import EnvrigError


def run_experiment(settings: Sequence[str], wanted_name: str | None, agreed: bool = False) -> None:
    with exclusive_run():
        name = choose_name(wanted_name)
        write_settings(settings)
        confirm_first_spending(agreed)
        run_stages()
        print_summary(layout.STORE)
        save_run(name)
    print(f"\nKept as {name}. Query it later with: envrig sql --with {name} ...", file=sys.stderr)


def run_stages() -> None:
    with exporting_unsaved():
        reproduce()


def confirm_first_spending(agreed: bool) -> None:
    """At a terminal, before a hosted model is first called with no budget to stop it."""
    if agreed or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return
    setup = Setup(load_params(layout.PARAMS))
    hosted = [setup.tariffs[role] for role, llm in setup.models.items() if is_hosted(address_of(llm))]
    if setup.budget.is_set or not hosted:
        return
    with open_journal() as journal:
        new = sorted({tariff.model for tariff in hosted if not journal.has_called(tariff)})
    if new:
        with redirect_stdout(sys.stderr):
            print_forecast(setup)
            if not typer.confirm(f"\nThis calls {' and '.join(new)}, and no budget is set. Go on?"):
                raise EnvrigError("nothing was spent. Set budget.usd or budget.tokens, or add --yes.")


def print_estimate(settings: Sequence[str]) -> None:
    with exclusive_run():
        write_settings(settings)
    print_forecast(Setup(load_params(layout.PARAMS)))


def write_settings(settings: Sequence[str]) -> None:
    if settings:
        set_params(layout.PARAMS, settings, check=lambda params: Setup(params).select_tasks())
    load_params(layout.PARAMS)  # a fault is better named by us than by DVC
