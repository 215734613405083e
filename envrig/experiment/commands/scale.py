"""`envrig scale`: the experiment at several numbers of training tasks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from envrig.experiment import layout
from envrig.experiment.locking import exclusive_run
from envrig.experiment.run import confirm_first_spending, run_stages, write_settings
from envrig.experiment.runs import choose_name, save_run
from envrig.params import CONTROL, RESHAPED, Arm
from envrig.params.file import params_with_overrides
from envrig.results.report.plots import save_curves
from envrig.results.store.query import query_store
from envrig.results.summary import Figures, in_words, read_figures, replicates, scope, scored_arms, shown
from envrig.utils.errors import EnvrigError
from envrig.utils.outputs import check_outputs, write_output

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Point:
    """One arm on one split after the last round. `rollouts` are one seed's."""

    split: str
    arm: str
    tasks: int
    rollouts: float
    success: float
    low: float | None
    high: float | None
    run: str


def scale(
    sizes: Sequence[int], settings: Sequence[str], output: Path, agreed: bool
) -> tuple[list[pl.DataFrame], list[str]]:
    """Returns the curves as a table, and what they show in words."""
    points: list[Point] = []
    leads: list[str] = []
    with exclusive_run():
        if (params := params_with_overrides(layout.PARAMS, settings)).start_banks:
            raise EnvrigError("a start bank has learnt from more tasks than a small size may. Add -S 'start_banks={}'.")
        write_settings([*settings, f"env.train_tasks={max(sizes)}"])  # what fails there fails before anything is spent
        check_outputs([output / "scaling.csv", output / "scaling.svg"])
        confirm_first_spending(agreed)
        for size in sorted(set(sizes)):
            write_settings([f"env.train_tasks={size}"])
            run_stages(agreed)
            save_run(name := choose_name(None, "scale"))
            [(drawn,)] = query_store(layout.STORE, "SELECT count(*) FROM tasks WHERE role = 'training'").rows
            tasks = min(size, drawn)  # each seed draws its own
            points += _points(params.arms, figures := read_figures(layout.STORE), tasks, name)
            leads += _leads(figures, tasks)
            if tasks < size:
                logger.info("the bridge has only %s training tasks, so this is the last size.", tasks)
                break
    frame = pl.DataFrame(points, infer_schema_length=None).unique(["split", "arm", "tasks"], maintain_order=True)
    write_output(output / "scaling.csv", frame.write_csv())
    axes = {"tasks": "training environments", "rollouts": "rollouts spent per seed"}
    save_curves(frame, axes, output / "scaling.svg", logarithmic=True, arms=figures.arms)
    logger.info("Wrote %s and %s.", output / "scaling.svg", output / "scaling.csv")
    needed = [rollouts_needed([p for p in points if p.split == split]) for split in sorted({p.split for p in points})]
    return [frame.sort("split", "arm", "tasks")], [*leads, *needed, scope(replicates(figures))]


def rollouts_needed(points: Sequence[Point]) -> str:
    """At the sizes that were run, with nothing read between them."""
    curves = [[point for point in points if point.arm == arm] for arm in (RESHAPED, CONTROL)]
    if not all(curves):
        return f"{points[0].split}: reshaped and original were not both graded."
    rate = min(max(point.success for point in curve) for curve in curves)
    ours, control = (min(point.rollouts for point in curve if point.success >= rate - 1e-9) for curve in curves)
    needs = f"reshaped needs {ours:,.0f} rollouts and original {control:,.0f}, a ratio of {ours / control:.2f}"
    return f"{points[0].split}: to reach {rate:.1%}, the best that both reach, {needs} (no interval)."


def _leads(figures: Figures, tasks: int) -> Iterator[str]:
    for (split, *compared), lead in figures.items():
        if compared == [RESHAPED, CONTROL, "success"]:
            said = in_words(lead, replicates(figures))
            yield f"{split}, {tasks} tasks: reshaped - original is {shown(lead, 100, '+')}: {said}."


def _points(arms: Mapping[str, Arm], figures: Figures, tasks: int, run: str) -> Iterator[Point]:
    for split, arm in scored_arms(figures):
        if rate := figures.get((split, arm, None, "success")):
            spent = figures.get((None, arms[arm].bank, None, "rollouts")) if arms[arm].bank else None
            yield Point(split, arm, tasks, spent.value if spent else 0.0, rate.value, rate.low, rate.high, run)
