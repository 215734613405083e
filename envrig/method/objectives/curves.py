"""What wins and losses say about the success rate of each candidate of a ladder."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

WinsAndLosses = tuple[float, float]

_LOGITS = np.linspace(-6, 6, 241)
RATES = 1 / (1 + np.exp(-_LOGITS))
_PRIOR = np.sqrt(RATES * (1 - RATES))  # Beta(0.5, 0.5): most tasks are nearly always won or nearly always lost
_PRIOR /= _PRIOR.sum()
_TYPICAL_DROP = 2.5  # in log odds, from one candidate to the next
_DISORDER = 0.2  # the chance that a candidate has nothing to do with its neighbour, since a designer can be wrong


def _transitions() -> NDArray[np.float64]:
    drop = _LOGITS[:, None] - _LOGITS[None, :]
    orderly = np.where(drop >= 0, np.exp(-np.abs(drop) / _TYPICAL_DROP), 0)
    return np.asarray((1 - _DISORDER) * orderly / orderly.sum(axis=1, keepdims=True) + _DISORDER * _PRIOR)


_TRANSITIONS = _transitions()


def beliefs(counts: Sequence[WinsAndLosses]) -> NDArray[np.float64]:
    """For each candidate, easiest first, the probability of each of RATES. Exact, as they form a Markov chain."""
    log_fits = np.array([wins * np.log(RATES) + losses * np.log(1 - RATES) for wins, losses in counts])
    fits = np.exp(log_fits - log_fits.max(axis=1, keepdims=True))
    from_above, from_below = [_PRIOR], [np.ones_like(RATES)]
    for upper, lower in zip(fits[:-1], fits[:0:-1], strict=True):
        from_above.append(_scaled((from_above[-1] * upper) @ _TRANSITIONS))
        from_below.insert(0, _scaled(_TRANSITIONS @ (from_below[0] * lower)))
    return _scaled(np.array(from_above) * fits * np.array(from_below))


def _scaled(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
