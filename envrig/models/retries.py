"""When to try a call again, and how many to have in flight at a server that cannot keep up."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import tenacity

_MAX_WAIT = 120.0
_BACK_OFF = tenacity.wait_exponential(multiplier=0.5, max=30)
_JITTER = tenacity.wait_random(0, 0.25)
_RATE_LIMIT_SECONDS_PER_RETRY = 30  # so that the default outlasts a limit per minute
_MAX_TIMEOUTS = 3  # a provider may bill each, and none reaches the budget


class RetryableError(Exception):
    def __init__(self, message: str, overload: Literal["rate_limit", "timeout", None] = None, wait: float = 0) -> None:
        super().__init__(message)
        self.overload, self.wait = overload, wait


def retrying(retries: int, before_sleep: Callable[[tenacity.RetryCallState], None]) -> tenacity.Retrying:
    """For one call."""
    causes = []

    def error_of(state: tenacity.RetryCallState) -> Any:
        return state.outcome and state.outcome.exception()

    def stop(state: tenacity.RetryCallState) -> bool:
        causes.append(error_of(state).overload)
        if causes[-1] == "rate_limit":
            return state.idle_for >= retries * _RATE_LIMIT_SECONDS_PER_RETRY
        return len(causes) - causes.count("rate_limit") > retries or causes.count("timeout") >= _MAX_TIMEOUTS

    def wait(state: tenacity.RetryCallState) -> float:
        # Refused requests count against a limit, so a short Retry-After must not replace the back-off.
        return max(_BACK_OFF(state), min(float(error_of(state).wait), _MAX_WAIT)) + _JITTER(state)

    retry = tenacity.retry_if_exception_type(RetryableError)
    return tenacity.Retrying(retry=retry, stop=stop, wait=wait, before_sleep=before_sleep, reraise=True)


class AdaptiveLimit:
    """Halves the calls in flight at a rate limit or a time-out, and adds one back for each round that succeeds."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._limit = math.inf
        self._in_flight = self._halvings = 0

    @contextmanager
    def slot(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._in_flight + 1 <= self._limit)
            self._in_flight += 1
            halvings = self._halvings
        try:
            yield
            with self._changed:
                self._limit += 1 / self._limit
        except RetryableError as error:
            with self._changed:
                if error.overload and halvings == self._halvings:  # the calls of one burst count once
                    self._limit, self._halvings = max(1, self._in_flight / 2), halvings + 1
            raise
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify(2)
