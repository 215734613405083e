"""Progress bars on a terminal, and one closing line anywhere."""

import logging
from collections import Counter
from typing import Self

import rich.progress
from rich.console import Console

from envrig.core.calls import Call

logger = logging.getLogger(__name__)


class Progress:
    """Counts jobs by kind. It shows nothing unless it is entered."""

    def __init__(self, title: str) -> None:
        self._title = title
        console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}"),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.fields[figures]}"),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not console.file.isatty(),  # and not by FORCE_COLOR, which Jupyter sets
        )
        self._bar_of: dict[str, rich.progress.TaskID] = {}
        self._added: Counter[str] = Counter()
        self._ran: Counter[str] = Counter()

    def add(self, kind: str, cached: bool) -> None:
        if kind not in self._bar_of:
            self._bar_of[kind] = self._bars.add_task(f"{self._title}: {kind}", figures="")
        self._added[kind] += 1
        self._bars.update(self._bar_of[kind], total=self._added[kind], advance=cached)

    def finish(self, kind: str) -> None:
        self._ran[kind] += 1
        self._bars.advance(self._bar_of[kind])

    def on_result(self, result: object, is_new: bool) -> None:
        """For a subclass: each job's result, new or from the journal."""

    def on_call(self, call: Call, is_new: bool) -> None:
        """For a subclass: each model call that is used, on any thread."""

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self._bars.stop()
        if failure is None and self._added:
            logger.info("%s: %s", self._title, self._closing_line())

    def _closing_line(self) -> str:
        return "; ".join(map(self._summary, self._added))

    def _summary(self, kind: str) -> str:
        cached = self._added[kind] - self._ran[kind]
        return f"{self._ran[kind]} {kind} run" + (f", {cached} taken from the journal" if cached else "")
