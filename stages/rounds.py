"""Repeat the stages from baseline to evaluate for each later round, since DVC cannot loop on a number."""

import logging

from envrig.experiment import layout
from envrig.experiment.journal_files import open_journal
from envrig.experiment.stage import StageRun, remove_other_rounds
from envrig.method.progress import added_something
from envrig.method.rows import Round

from .baseline import baseline
from .cluster import cluster
from .control import control
from .evaluate import evaluate
from .generate import generate
from .mine import mine
from .validate import validate

logger = logging.getLogger(__name__)
_STAGES = {stage.__name__: stage for stage in (baseline, cluster, generate, validate, control, mine, evaluate)}


def rounds(run: StageRun) -> None:
    run.require_unchanged()
    last = 1
    while last < run.params.rounds:
        if run.params.stop_early and not _may_add_more(run, last):
            logger.info("rounds: round %d added nothing, so it is the last. stop_early: false would go on.", last)
            break
        last += 1
        for name, stage in _STAGES.items():
            stage(run.in_round(last, name))
    played = [Round(seed, number) for seed in run.params.seeds for number in range(2, last + 1)]
    with open_journal():
        for name in _STAGES:
            remove_other_rounds(layout.LATER_ROUNDS / name, played)
    layout.LATER_ROUNDS.mkdir(exist_ok=True)
    layout.ROUND_COUNT.write_text(f"{last}\n")


def _may_add_more(run: StageRun, last: int) -> bool:
    """A round that starts from a bank of the user's choice is always played."""
    if last == 1 or max(run.params.start_banks, default=0) > last:
        return True
    arms = run.params.trained_arms
    return any(added_something(layout.round_folder, Round(seed, last), arms) for seed in run.params.seeds)
