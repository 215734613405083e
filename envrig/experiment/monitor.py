"""Progress with wins, errors, spend and time left: on the bar, in the log, and for `envrig status`."""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Self

import psutil

from envrig.core import Episode
from envrig.core.calls import Call
from envrig.experiment import layout
from envrig.experiment.locking import RUN_PID
from envrig.experiment.status import Status, StatusFile
from envrig.experiment.unfinished import PlayedLog
from envrig.method.rollouts import Rollout
from envrig.method.rows import EpisodeRow
from envrig.method.train.attempts import Played
from envrig.results.tables import dollars
from envrig.runner.budget import Budget
from envrig.runner.journal import Journal
from envrig.runner.progress import Progress
from envrig.utils.errors import EnvrigError, error_summary
from envrig.utils.masking import masked

logger = logging.getLogger(__name__)
_SECONDS_PER_LINE = 30  # where there is no terminal for a bar


class Monitor(Progress):
    """`expected` is how many rollouts there will be from here to the end. A stage has a `log`, and a command none."""

    def __init__(
        self, title: str, journal: Journal, budget: Budget, expected: float = 0, log: PlayedLog | None = None
    ) -> None:
        super().__init__(title)
        self._journal, self._budget, self._expected, self._log = journal, budget, expected, log
        # A run goes on between its stages, for as long as whatever started them does.
        owner = psutil.Process(int(os.environ.get(RUN_PID) or os.getppid()) if log else None)
        self._status = Status(
            state="running", stage=log.head.stage if log else title, round=log.head.round if log else 1
        )
        self._path = layout.RUN_STATUS if log else layout.COMMAND_STATUS
        seeds = log.head.seeds if log else []
        self._file = StatusFile(status=self._status, owner=(owner.pid, owner.create_time()), seeds=seeds)
        if (earlier := StatusFile.read(self._path)) and earlier.owner == self._file.owner:
            self._file.seconds_per_rollout = earlier.seconds_per_rollout
        self._calls: set[str] = set()
        self._usd, self._is_priced, self._has_warned = 0.0, True, False
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._ticker = threading.Thread(target=self._keep_showing, daemon=True)
        self._started = time.monotonic()

    def on_result(self, result: object, is_new: bool) -> None:
        if isinstance(result, Played):
            for episode in result.episodes:
                self._count(episode, is_new)
        elif isinstance(result, EpisodeRow):
            self._count(result, is_new)

    def _count(self, result: Episode | EpisodeRow, is_new: bool) -> None:
        with self._lock:
            self._status.episodes += 1
            self._status.successes += result.outcome == "success"
            self._status.errors += result.outcome == "error"
            if self._log and isinstance(result, EpisodeRow):
                self._log.add_episode(result, is_new)
        if result.error and is_new and not self._has_warned:
            self._has_warned = True
            logger.warning("%s: the first error, on %s: %s", self._title, result.task_id, error_summary(result.error))

    def on_call(self, call: Call, is_new: bool) -> None:
        with self._lock:
            if call.reply.call_id in self._calls or call.role == "check":
                return
            self._calls.add(call.reply.call_id)
            self._usd, self._is_priced = self._usd + (call.cost or 0), self._is_priced and call.cost is not None
            self._status.tokens += call.reply.tokens
            self._status.usd = self._usd if self._is_priced else None
            if self._log:
                self._log.add_call(call, is_new)

    def __enter__(self) -> Self:
        self._save()
        self._ticker.start()
        return super().__enter__()

    def __exit__(self, failure: object, *details: object) -> None:
        self._ended.set()
        self._ticker.join()
        self._update()
        if failure or not self._log:
            self._status.state, self._status.seconds_left = ("stopped", None) if failure else ("finished", 0)
        if details and isinstance(details[0], EnvrigError):
            self._status.reason = masked(error_summary(str(details[0])))
        self._save()
        super().__exit__(failure, *details)

    def _closing_line(self) -> str:
        figures = self._status.model_copy(update={"seconds_left": None}).figures()
        return ". ".join(filter(None, (super()._closing_line(), figures)))

    def _keep_showing(self) -> None:
        ticks = 0
        while not self._ended.wait(1):
            self._update()
            self._save()
            figures = self._status.figures() + self._of_budget()
            for bar in list(self._bar_of.values())[-1:]:
                self._bars.update(bar, figures=figures)
            if (ticks := ticks + 1) % _SECONDS_PER_LINE == 0 and (self._status.episodes or self._status.tokens):
                level = logging.DEBUG if sys.stderr.isatty() else logging.INFO
                logger.log(level, "%s so far: %s episodes, %s", self._title, f"{self._status.episodes:,}", figures)

    def _update(self) -> None:
        if played := self._ran[Rollout.LABEL]:
            self._file.seconds_per_rollout = (time.monotonic() - self._started) / played
        if pace := self._file.seconds_per_rollout:
            left = max(self._expected, self._added[Rollout.LABEL]) - self._status.episodes
            self._status.seconds_left = round(pace * max(left, 0), 1)

    def _of_budget(self) -> str:
        if self._budget.usd is not None:
            return f"; {dollars(self._journal.spending().usd)} of the budget's {dollars(self._budget.usd)}"
        if self._budget.tokens is not None:
            return f"; {self._journal.spending().tokens:,.0f} of the budget's {self._budget.tokens:,} tokens"
        return ""

    def _save(self) -> None:
        with self._lock, suppress(OSError):  # a full disk is the journal's to report
            if self._log:
                self._log.flush()
            if layout.PIPELINE.is_file():
                self._file.write(self._path)
