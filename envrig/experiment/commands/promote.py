"""`envrig promote`: put a bank before the gate, or go back to the one before."""

from pathlib import Path

from envrig.core import Episode
from envrig.core.measures import measured
from envrig.experiment import layout
from envrig.experiment.commands.banks import bank_folder, dev_tasks, paired_rollouts, retrieved
from envrig.experiment.commands.withdraw import locked_promotions, withdraw_rejected
from envrig.experiment.setup import Setup
from envrig.method.context import conversation_bank
from envrig.method.gate.gate import Evidence, Outcome, judge, too_few
from envrig.method.gate.promotions import Decision, Promotions
from envrig.results.banks import read_bank
from envrig.results.store.query import last_round_in
from envrig.utils.errors import EnvrigError, LayerError
from envrig.utils.textfiles import read_text

_MAX_MEASURE_BYTES = 100_000


def promote(setup: Setup, given: Path | None) -> Decision:
    """The record is not locked while the banks play, so that going back never has to wait."""
    withdraw_rejected()
    rival = Promotions(layout.promotions_folder())
    rival.require_own_link()
    with bank_folder(setup, given) as candidate:
        number = None if given else last_round_in(layout.STORE) or None
        outcome, reason, evidence = _judged(setup, rival.folder_of(rival.current) if rival.current else None, candidate)
        withdraw_rejected()
        with locked_promotions() as promotions:
            if wrapper_id := promotions.rejected_source(candidate):
                outcome, reason = "rejected", f"the wrapper {wrapper_id} was rejected while the two played"
            elif promotions.current != rival.current:
                outcome, reason = "undecided", "the current bank changed while the two played. Try again"
            return promotions.record(candidate, number, outcome, reason, evidence)


def go_back() -> Decision:
    with locked_promotions() as promotions:
        return promotions.go_back()


def _judged(setup: Setup, current: Path | None, candidate: Path) -> tuple[Outcome, str, Evidence | None]:
    params = setup.params.gate
    measures = {name: _measure(name, Path(file)) for name, file in params.unsafe.items()}
    banks, tasks = [read_bank(current) if current else {}, read_bank(candidate)], dev_tasks(setup)
    if len(tasks) < params.min_tasks:
        return "undecided", too_few(len(tasks), params), None
    with paired_rollouts(setup, "gate") as playing:
        before, after = (retrieved(setup, bank, tasks) for bank in banks)
        pairs = playing.pairs(tasks, before, after, [conversation_bank(setup, bank) for bank in banks])
    return judge(pairs, measures, params)


def _measure(name: str, file: Path) -> str:
    """Tried on an episode without steps, so that a slip in it costs no rollouts."""
    code = read_text(file, _MAX_MEASURE_BYTES)
    try:
        measured(code, Episode("", ""))
    except LayerError as error:
        raise EnvrigError(f"gate.unsafe, '{name}': {file} fails on an episode without steps: {error}") from error
    return code
