"""Is B better than A? Their paired difference, on the tasks that they share."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from envrig.method.stats import (
    MIN_TASKS,
    Estimate,
    Score,
    chance_of_lead,
    detectable,
    rate_difference_interval,
    with_further_seeds,
)
from envrig.results.report.overview import Lead
from envrig.results.scores import Scores, scores_grid
from envrig.results.store.evaluations import build_comparison_store
from envrig.results.summary import NO_GAIN
from envrig.results.tables import as_text
from envrig.utils.errors import EnvrigError
from envrig.utils.masking import masked
from envrig.utils.texts import printable

_MAX_ERRORS = 0.1  # of either side's episodes
_ONE_SIDE = 0.025
_TASKS_NAMED = 8


class Comparison:
    """B against A. All differences are in points of success, and above zero where B is better. Print it for a summary.

    Attributes:
        difference: The mean, over tasks, of B's rate less A's.
        low: The lower end of its 95% interval. None under 10 tasks.
        high: The upper end.
        tasks: How many tasks both have a verdict on.
        better: The ids of those that B wins more often, the largest difference first.
        worse: The same for those that it wins less often.
        could_miss: The drop under which a comparison of this size misses more than one in five.
        notes: What was left out, and what else differs between the two.
    """

    def __init__(self, a: Scores, b: Scores, any_verifier: bool = False, tolerated: float = 0) -> None:
        if a.verifier != b.verifier and not any_verifier:
            raise EnvrigError(
                f"{a.name} and {b.name} were graded by different verifiers: the environment's code, options, files or "
                f"user model differ ({a.verifier}, and {b.verifier}). Evaluate both on one. If the change cannot "
                "alter a verdict, add --any-verifier (any_verifier=True in Python)."
            )
        b = replace(b, name=f"{b.name} (B)") if a.name == b.name else b
        shared = {task_id for task_id, version in a.versions.items() if b.versions.get(task_id) == version}
        self._a, self._b = (replace(s, rollouts=[r for r in s.rollouts if r.task_id in shared]) for s in (a, b))
        if not (paired := sorted(self._a.wins.keys() & self._b.wins.keys())):
            why = "have a verdict on no task that they share" if shared else "share no task of the same id and data"
            raise EnvrigError(f"{a.name} and {b.name} {why}. Evaluate both on the same tasks.")
        leads = {key: fmean(self._b.wins[key].values()) - fmean(self._a.wins[key].values()) for key in paired}
        self._estimate = _difference(self._a, self._b, leads)
        self.difference = 100 * self._estimate.value
        self.low, self.high = (None if end is None else 100 * end for end in self._estimate[1:])
        self.tasks, self.could_miss = len(paired), 100 * detectable(self._estimate, tolerated / 100)
        error_rates = [side.errors / len(side.rollouts) for side in (self._a, self._b)]
        self.could_miss = min(self.could_miss + 100 * max(error_rates[1] - error_rates[0], 0), 100)
        by_size = sorted(paired, key=lambda key: -abs(leads[key]))
        self.better, self.worse = ([key for key in by_size if side * leads[key] > 1e-9] for side in (1, -1))
        self.notes = list(_notes(a, b, len(shared), len(paired)))

    def is_worse(self, points: float = 0) -> bool:
        """Whether B is behind beyond noise, and by at least so many points.

        Raises:
            EnvrigError: That does not show, but broken episodes or too few tasks may hide it.
        """
        is_behind = self.difference < 0 and -self.difference >= points - 1e-9
        if is_behind and self._sign < 0:
            return True
        if is_behind and chance_of_lead(self.tasks, 0) > _ONE_SIDE:
            raise EnvrigError(f"cannot decide: on {self.tasks} tasks, no drop can be told from noise. Score more.")
        for side in (self._b, self._a):
            if side.errors > _MAX_ERRORS * len(side.rollouts) or (side.errors and self._is_worse_by_errors(points)):
                raise EnvrigError(
                    f"cannot decide: {side.errors} of the {len(side.rollouts)} episodes of {side.name} broke, which "
                    "may hide a drop. The column episodes.error says why. Mend that, and evaluate it under a new name."
                )
        return False

    def _is_worse_by_errors(self, points: float) -> bool:
        """An agent's own crash is an error too, and must not be a way past the gate."""
        return Comparison(self._a.with_errors_as_losses(), self._b.with_errors_as_losses(), True).is_worse(points)

    def to_dict(self) -> dict[str, Any]:
        """The attributes, and under `a` and `b` each side's success, pass^k, errors and cost an episode."""
        names = "difference", "low", "high", "tasks", "better", "worse", "could_miss", "notes"
        sides = {
            key: {"name": side.name, "episodes": len(side.rollouts), "errors": side.errors}
            | {"success": 100 * side.pass_k[1], "pass_k": {k: 100 * rate for k, rate in side.pass_k.items()}}
            | side.per_episode
            for key, side in (("a", self._a), ("b", self._b))
        }
        return {name: getattr(self, name) for name in names} | sides

    def write_report(self, path: str | PathLike[str]) -> None:
        """Write the HTML page, in which each task that flipped shows both episodes side by side."""
        from envrig.results.report.page import export_report

        with tempfile.TemporaryDirectory() as scratch:
            store = Path(scratch) / "comparison.duckdb"
            build_comparison_store(store, self._a, self._b, self._estimate)
            export_report(store, Path(path), Lead(self._sentences(), scores_grid([self._a, self._b])))

    def __repr__(self) -> str:
        verdict, *rest = self._sentences()
        flipped = [
            f"{title} on {len(ids)}: {', '.join(ids[:_TASKS_NAMED])}{', ...' * bool(ids[_TASKS_NAMED:])}"
            for title, ids in (("Better", self.better), ("Worse", self.worse))
            if ids
        ]
        return printable(masked("\n".join([as_text(*scores_grid([self._a, self._b])), verdict, *flipped, *rest])))

    @property
    def _sign(self) -> int:
        """0 within noise. Where the tasks are too few for an interval, a sign test decides."""
        counts = len(self.better), len(self.worse)
        is_sure = (
            chance_of_lead(max(counts), min(counts)) <= _ONE_SIDE and (counts[0] - counts[1]) * self.difference > 0
        )
        is_sure = is_sure if self.low is None else not self._estimate.within_noise
        return (1 if self.difference > 0 else -1) * is_sure

    def _sentences(self) -> list[str]:
        a, b = self._a.name, self._b.name
        verdict = {1: f"{b} is better than {a}", -1: f"{b} is worse than {a}", 0: f"{b} cannot be told from {a}"}
        interval = "" if self.low is None else f" (95% interval {self.low:+.1f} to {self.high:+.1f})"
        more = "seeds" if max(len(self._a.banks), len(self._b.banks)) > 1 else "tasks or rollouts"
        missed = f"A drop of under {self.could_miss:.0f} points could have been missed. More {more} lower that."
        if self.low is None:
            missed = f"With fewer than {MIN_TASKS} tasks, a drop of up to 100 points could have been missed."
        figures = f"{self.difference:+.1f} points{interval}, on {self.tasks:,} task{'s' * (self.tasks > 1)}"
        return [f"{verdict[self._sign]}: {figures}.", missed, *self.notes]


def _difference(a: Scores, b: Scores, leads: dict[str, float]) -> Estimate:
    """Seeds are a source of noise only for a side that has trained a bank in each. Otherwise they are rollouts."""
    if len(a.banks) > 1 and a.banks == b.banks and not (a.errors or b.errors):
        pairs = ((seed, key, won - a.wins[key].get(seed, won)) for key in leads for seed, won in b.wins[key].items())
        return rate_difference_interval(list(map(Score._make, pairs)))
    estimate = rate_difference_interval([Score(0, key, lead) for key, lead in leads.items()])
    for side in (a, b):
        estimate = with_further_seeds(estimate, side.scores) if side.is_trained else estimate
    return estimate


def _notes(a: Scores, b: Scores, shared: int, paired: int) -> Iterator[str]:
    if shared < max(len(a.versions), len(b.versions)):
        yield (
            f"They are compared on the {shared} tasks that they share with the same data, "
            f"of {len(a.versions)} in {a.name} and {len(b.versions)} in {b.name}."
        )
    if paired < shared:
        yield f"{shared - paired} tasks are left out, since all of one side's episodes on them broke."
    for side in (side for side in (a, b) if len(side.banks) == 1):
        yield f"{side.name} has one seed, so this speaks of its very bank, and not of the method."
    if a.verifier != b.verifier:
        yield "Their verifiers differ, so the difference may be the environment's."
    if len({str((side.params or {}).get("env", {}).get("max_steps")) for side in (a, b)}) > 1:
        yield "Their limits on steps differ."
    if a.is_scripted or b.is_scripted:
        yield NO_GAIN
