"""A night's work: one more round, from the promoted bank, and then the gate."""

import io
import json
from contextlib import redirect_stdout

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import NonNegativeFloat, NonNegativeInt

from envrig.experiment import layout
from envrig.experiment.commands.withdraw import replace_rejected_start_banks, withdraw_rejected
from envrig.experiment.journal_files import commit_files, open_journal
from envrig.experiment.runs import choose_name, save_run
from envrig.experiment.setup import Setup
from envrig.method.gate.promotions import Promotions
from envrig.params.file import load_params, set_params
from envrig.results.store.query import last_round_in, query_store
from envrig.results.summary import print_summary
from envrig.runner.budget import allowance

from .commands import ENVRIG, Ran, publish, run_command, when_free
from .pipeline import reproduce_stages


@flow(name="envrig")
def nightly(
    budget_tokens: NonNegativeInt | None = None,
    budget_usd: NonNegativeFloat | None = None,
    agent_version: str | None = None,
    wait_minutes: NonNegativeFloat = 60,
) -> State[None]:
    """Add a round to the experiment in the working directory, and put its bank before the promotion gate.

    Args:
        budget_tokens: The most that this night spends. The folder's own budget holds as well.
        budget_usd: The same in dollars.
        agent_version: Written to agent.version. A new one has every round played again.
        wait_minutes: How long to wait for a busy experiment, before the night is skipped.
    """

    return when_free(wait_minutes, lambda: _night(budget_tokens, budget_usd, agent_version))


def _night(tokens: int | None, usd: float | None, agent_version: str | None) -> str | None:
    if agent_version is not None:
        set_params(layout.PARAMS, [f"agent.version={json.dumps(agent_version, ensure_ascii=False)}"])
    set_params(layout.PARAMS, ["stop_early=false"])  # each night adds a round, whatever the last one brought
    after_reviews = "\n".join([*withdraw_rejected(), *replace_rejected_start_banks()])
    params, said = load_params(layout.PARAMS), {"After the reviews": after_reviews} if after_reviews else {}
    with open_journal() as journal:
        journal.set_missing_costs(Setup(params).endpoints.items())
        limits = allowance(journal.spending(), tokens, usd)

    def gate() -> str | None:
        ran = Ran("There are no skills to judge yet.", None)
        if query_store(layout.STORE, "SELECT 1 FROM skills WHERE arm = 'reshaped' AND seed NOTNULL LIMIT 1").rows:
            ran = run_command("gate", [*ENVRIG, "promote"], limits)
            commit_files()  # which the gate could not, under this flow's lock
        said[f"The gate, after round {last_round_in(layout.STORE)}"] = ran.output
        return ran.failure

    def next_round() -> str | None:
        if finished:
            _add_round(params.rounds + 1)
        if failure := reproduce_stages(limits):
            return failure
        with redirect_stdout(results := io.StringIO()):
            print_summary(layout.STORE)
        name = choose_name(None, "night")
        said[f"Results, kept as {name}"] = results.getvalue()
        failure = gate()
        save_run(name)  # after the gate, so that the night holds its own decision
        return failure

    # A round or a gate that a budget or an error cut short is finished first.
    finished = last_round_in(layout.STORE) >= params.rounds
    judged = any(each.round == params.rounds for each in Promotions(layout.promotions_folder()).decisions)
    # The bank is brought up to date first, since the gate refuses one that a review has overtaken.
    failure = (reproduce_stages(limits) or gate()) if finished and not judged else None
    failure = failure or next_round()
    publish("envrig-nightly", ({"Failed": failure} if failure else {}) | dict(reversed(said.items())))
    return failure


def _add_round(number: int) -> None:
    settings, promotions = [f"rounds={number}"], Promotions(layout.promotions_folder())
    if promotions.current:
        settings.append(f"start_banks.{number}={promotions.folder_of(promotions.current).relative_to(layout.home())}")
    set_params(layout.PARAMS, settings)
