"""Run an agent against a clock."""

import contextvars
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from envrig.core.calls import CallLog

_TICK_SECONDS = 0.05
GRACE_SECONDS = 2.0  # after its time is up, for an agent to return and to report its tokens
_Result = TypeVar("_Result")
_abandoned: list[threading.Thread] = []


class EpisodeOver(BaseException):
    """Unwinds an agent that acts past the end. No Exception, so that its own error handling lets it by."""


class Clock:
    """Runs the agent on the caller's thread, for as long as it takes."""

    out_of_time = False

    def run(self, agent: Callable[[], object]) -> None:
        agent()

    def relay(self, work: Callable[[], _Result]) -> _Result:
        return work()


class Supervisor(Clock):
    """Runs the agent on a thread of its own, and all that it asks of us on the caller's thread.

    So the environment meets one thread, whichever a framework calls its tools from, and can be graded while the agent
    is stuck. The clock stands still during that work and during a Model's calls: a slow server is not the agent's
    doing.
    """

    def __init__(self, seconds: float | None, calls: CallLog) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._calls = calls
        self._wanted: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._closing = threading.Lock()
        self._closed = False
        self._raised: BaseException | None = None

    def run(self, agent: Callable[[], object]) -> None:
        thread = threading.Thread(target=contextvars.copy_context().run, args=(self._run_agent, agent), daemon=True)
        thread.start()
        try:
            if not self._serve(self._seconds):
                self.out_of_time = True
                if not self._serve(GRACE_SECONDS):
                    _abandoned.append(thread)
        finally:
            self._close()
        if self._raised:
            raise self._raised

    def relay(self, work: Callable[[], _Result]) -> _Result:
        answer: Future[_Result] = Future()
        with self._closing:
            if self._closed:
                raise EpisodeOver
            self._wanted.put((work, answer))
        return answer.result()

    def _run_agent(self, agent: Callable[[], object]) -> None:
        try:
            agent()
        except BaseException as error:
            self._raised = error
        self._wanted.put(None)

    def _serve(self, seconds: float) -> bool:
        """Whether the agent returned in time."""
        while seconds > 0:
            since, wanted = time.monotonic(), None
            with suppress(Empty):
                if (wanted := self._wanted.get(timeout=min(seconds, _TICK_SECONDS))) is None:
                    return True
            seconds -= 0 if self._calls.in_flight else time.monotonic() - since
            if wanted is None:
                continue
            work, answer = wanted
            try:
                answer.set_result(work())
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                answer.set_exception(error)
        return False

    def _close(self) -> None:
        with self._closing, suppress(Empty):
            self._closed = True
            while True:
                if wanted := self._wanted.get_nowait():
                    wanted[1].set_exception(EpisodeOver())


def has_abandoned_threads() -> bool:
    """Whether an agent that ran out of time is still at work. Only the end of its process can stop it."""
    return any(thread.is_alive() for thread in _abandoned)
