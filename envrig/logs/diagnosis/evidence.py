"""Whether something is more common in losses than in wins, beyond what the tasks explain."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from envrig.logs.diagnosis.traces import Trace

Mask = NDArray[np.bool_]


class Comparison:
    """The Cochran-Mantel-Haenszel test, with a continuity correction.

    A task that was both won and lost is compared with itself alone. All other tasks form one further stratum, in
    which each counts once however often it was tried: a hard task's habits are no evidence by being repeated.
    """

    def __init__(self, traces: Sequence[Trace]) -> None:
        tries = Counter((trace.task_id, trace.won) for trace in traces)
        mixed = sorted(task for task, won in tries if won and (task, False) in tries)
        number = {task: at for at, task in enumerate(mixed, 1)}
        self.lost = np.array([not trace.won for trace in traces], dtype=np.bool_)
        self._strata = np.array([number.get(trace.task_id, 0) for trace in traces], dtype=np.intp)
        self._weights = np.where(self._strata, 1, [1 / tries[trace.task_id, trace.won] for trace in traces])
        self._count = len(mixed) + 1

    def z(self, shows: Mask, among: Mask) -> float:
        """In standard deviations. 0 where there is nothing to compare."""
        shows = shows & among
        total, lost, shown, both = map(self._sums, (among, among & self.lost, shows, shows & self.lost))
        size = np.maximum(total, 1e-9)
        excess = (both - shown * lost / size).sum()
        variance = (shown * (total - shown) * lost * (total - lost) / size**2 / np.maximum(total - 1, 1)).sum()
        return round(float((excess - 0.5) / np.sqrt(variance)), 6) if variance > 1e-9 else 0.0

    def shares(self, shows: Mask, among: Mask) -> tuple[float, float | None]:
        """The share of the losses that show it, and that of the wins if there are any."""
        losses, wins = shows[among & self.lost], shows[among & ~self.lost]
        return float(losses.mean()) if len(losses) else 0.0, float(wins.mean()) if len(wins) else None

    def _sums(self, mask: Mask) -> NDArray[np.floating]:
        at = np.flatnonzero(mask)
        return np.bincount(self._strata[at], self._weights[at], self._count).astype(float)
