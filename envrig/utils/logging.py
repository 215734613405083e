"""Messages for a person: on stderr, and during a run in its log file too."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from envrig.utils.masking import masked
from envrig.utils.texts import printable

_LOGGER = logging.getLogger("envrig")


class _SafeFormatter(logging.Formatter):
    """A message may quote a key, or text that would steer a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(masked(super().format(record)))


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up at each write, since a progress bar stands in for sys.stderr while it is shown.
        prefix = {logging.WARNING: "envrig: warning: ", logging.ERROR: "envrig: "}.get(record.levelno, "")
        print(prefix + self.format(record), file=sys.stderr)


def log_to_stderr() -> None:
    """For a process of our own. In a user's program, their logging settings hold."""
    handler = _StderrHandler(logging.INFO)
    handler.setFormatter(_SafeFormatter())
    _LOGGER.handlers, _LOGGER.propagate = [handler], False
    _LOGGER.setLevel(logging.DEBUG)


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Append every message, with its time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")) as handler:
        handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        _LOGGER.addHandler(handler)
        try:
            yield
        finally:
            _LOGGER.removeHandler(handler)
