"""Repeat the stages from baseline to evaluate for each later round, since DVC cannot loop on a number."""

from envrig.experiment import layout
from envrig.experiment.journal_files import open_journal
from envrig.experiment.stage import StageRun, remove_other_rounds
from envrig.method.rows import Round

from .baseline import baseline
from .cluster import cluster
from .control import control
from .evaluate import evaluate
from .generate import generate
from .mine import mine
from .validate import validate

_STAGES = {stage.__name__: stage for stage in (baseline, cluster, generate, validate, control, mine, evaluate)}


def rounds(run: StageRun) -> None:
    run.require_unchanged()
    later = range(2, run.params.rounds + 1)
    wanted = [Round(seed, number) for seed in run.params.seeds for number in later]
    with open_journal():
        for name in _STAGES:
            remove_other_rounds(layout.LATER_ROUNDS / name, wanted)
    layout.LATER_ROUNDS.mkdir(exist_ok=True)
    (layout.LATER_ROUNDS / "count.txt").write_text(f"{run.params.rounds}\n")  # DVC keeps no empty folder
    for number in later:
        for name, stage in _STAGES.items():
            stage(run.in_round(number, name))
