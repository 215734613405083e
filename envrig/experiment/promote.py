"""`envrig promote`: put a bank before the gate, or go back to the one before."""

from pathlib import Path

from envrig.core import Episode
from envrig.core.measures import measured
from envrig.experiment import layout
from envrig.experiment.candidate import bank_folder
from envrig.experiment.dev_bench import bench, dev_tasks, retrieved
from envrig.experiment.setup import Setup
from envrig.experiment.withdraw import locked_promotions, withdraw_rejected
from envrig.method.gate.gate import Evidence, Outcome, judge, too_few
from envrig.method.gate.promotions import Decision, Promotions
from envrig.results.banks import read_bank
from envrig.results.store.query import last_round_in
from envrig.utils.errors import EnvrigError, LayerError
from envrig.utils.textfiles import read_text

_MAX_MEASURE_BYTES = 100_000
_HEADLINES = {
    "promoted": "The new bank is promoted",
    "rejected": "The current bank stays",
    "undecided": "The gate cannot decide",
    "went_back": "Gone back",
}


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


def described(decision: Decision) -> str:
    lines = [f"{_HEADLINES[decision.outcome]}: {decision.reason}."]
    if found := decision.evidence:
        figures = {"success %": (100 * found.success[0], 100 * found.success[1]), found.cost_unit: found.cost}
        lines += [f"On {found.tasks} dev tasks, from the current bank to the candidate:"]
        lines += [
            f"  {name}: {old:,.2f} to {new:,.2f}" for name, (old, new) in (*figures.items(), *found.unsafe.items())
        ]
        lines += [f"  gain by seed, in points: {', '.join(f'{gain * 100:+.1f}' for gain in found.gain_by_seed)}"]
        lines += [f"  pairs left out for an error: {found.errors}"] if found.errors else []
    now = f"{decision.current}, in promotions/current" if decision.current else "none"
    return "\n".join([*lines, f"The promoted bank is {now}."])


def _judged(setup: Setup, current: Path | None, candidate: Path) -> tuple[Outcome, str, Evidence | None]:
    params = setup.params.gate
    measures = {name: _measure(name, Path(file)) for name, file in params.unsafe.items()}
    banks, tasks = [read_bank(current) if current else {}, read_bank(candidate)], dev_tasks(setup)
    if len(tasks) < params.min_tasks:
        return "undecided", too_few(len(tasks), params), None
    with bench(setup, "gate") as playing:
        pairs = playing.pairs(tasks, *(retrieved(setup, bank, tasks) for bank in banks))
    return judge(pairs, measures, params)


def _measure(name: str, file: Path) -> str:
    """Tried on an episode without steps, so that a slip in it costs no rollouts."""
    code = read_text(file, _MAX_MEASURE_BYTES)
    try:
        measured(code, Episode("", ""))
    except LayerError as error:
        raise EnvrigError(f"gate.unsafe, '{name}': {file} fails on an episode without steps: {error}") from error
    return code
