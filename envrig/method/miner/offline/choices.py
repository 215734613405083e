"""Fit weights to choices among listed commands: a conditional logit model with a lasso penalty."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Cue = tuple[str, str]  # what to do, and when
_MIN_TASKS = 2
_MIN_SHARE_AGAINST = 0.15  # of the tasks
_L1, _L2 = 0.3, 0.01


class Option(NamedTuple):
    """A listed command. Its cues are each of `what` with each of `when`."""

    what: Sequence[str]
    when: Collection[str]


class Choice(NamedTuple):
    task: int
    options: Sequence[Option]
    taken: int


class Choices:
    """Choices as a sparse matrix, with a row for each option and a column for each cue."""

    def __init__(self, choices: Sequence[Choice]) -> None:
        from scipy.sparse import csr_array

        options = [option for choice in choices for option in choice.options]
        self._whats = sorted({what for option in options for what in option.what})
        self._whens = sorted(set().union(*(option.when for option in options)))
        what_at, when_at = ({name: at for at, name in enumerate(names)} for names in (self._whats, self._whens))
        rows = [
            np.add.outer([what_at[w] * len(when_at) for w in each.what], sorted(when_at[w] for w in each.when)).ravel()
            for each in options
        ]
        self._cues, columns = np.unique(np.concatenate(rows), return_inverse=True)
        self._present = csr_array((np.ones(len(columns)), columns, np.cumsum([0, *map(len, rows)])))
        self._sizes = np.array([len(choice.options) for choice in choices])
        self._tasks = np.repeat([choice.task for choice in choices], self._sizes)
        self._starts = np.cumsum([0, *self._sizes[:-1]])
        self._taken = np.zeros(len(options), dtype=bool)
        self._taken[self._starts + [choice.taken for choice in choices]] = True

    def weights(self) -> dict[Cue, float]:
        fitted = self._fit(np.ones(len(self._sizes), dtype=bool))
        places = (divmod(int(cue), len(self._whens)) for cue in self._cues[fitted != 0])
        return {
            (self._whats[a], self._whens[b]): w for (a, b), w in zip(places, fitted[fitted != 0].tolist(), strict=True)
        }

    def cross_validated_loss(self, folds: int) -> float:
        """Of each task's choices, under weights that were fitted without that task."""
        fold_of, total = self._tasks[self._starts] % folds, 0.0
        for fold in range(folds):
            scores = self._present @ self._fit(fold_of != fold)
            total += (np.logaddexp.reduceat(scores, self._starts) - scores[self._taken])[fold_of == fold].sum()
        return total

    def _fit(self, used: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The weights under which the used choices are likeliest, when an option's odds are exp(the sum of its own)."""
        from scipy.optimize import Bounds, minimize

        rows, sizes = np.repeat(used, self._sizes), self._sizes[used]
        # A cue that was never taken can only speak against a command, and that takes more tasks to show.
        tasks = len(set(self._tasks[rows]))
        known = self._tasks_with(rows & self._taken) >= _MIN_TASKS
        known |= self._tasks_with(rows) >= max(_MIN_SHARE_AGAINST * tasks, _MIN_TASKS)
        weights = np.zeros(len(self._cues))
        if not known.any():
            return weights
        present, taken, starts = self._present[rows][:, known], self._taken[rows], np.cumsum([0, *sizes[:-1]])

        def loss(halves: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            """Each weight is one half less the other, both at least 0, which makes the lasso smooth."""
            own = np.subtract(*np.split(halves, 2))
            scores = present @ own
            log_chances = scores - np.repeat(np.logaddexp.reduceat(scores, starts), sizes)
            slope = present.T @ (np.exp(log_chances) - taken) + 2 * _L2 * own
            penalty = _L1 * halves.sum() + _L2 * own @ own
            return penalty - log_chances[taken].sum(), _L1 + np.concatenate([slope, -slope])

        start, limits = np.zeros(2 * known.sum()), {"ftol": 1e-5, "maxiter": 200}
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(0), options=limits)
        weights[known] = np.subtract(*np.split(best.x, 2))
        return weights

    def _tasks_with(self, rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        """For each cue, how many tasks have it in these rows."""
        from scipy.sparse import csr_array

        shape = self._tasks.max() + 1, len(rows)
        of_task = csr_array((np.ones(rows.sum()), (self._tasks[rows], np.flatnonzero(rows))), shape)
        return np.bincount((of_task @ self._present).indices, minlength=len(self._cues))
