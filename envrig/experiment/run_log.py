"""Each run has a log file, to which all its stages write."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from envrig.experiment import layout
from envrig.utils.errors import format_exception
from envrig.utils.logging import log_to_file

logger = logging.getLogger(__name__)
_LOG_FILE = "ENVRIG_LOG_FILE"  # a variable, since it has to reach each stage through DVC
_STOPPED = "the stage stopped: "


@contextmanager
def run_log() -> Iterator[Path]:
    os.environ[_LOG_FILE] = str(path := _new_file().absolute())
    try:
        with log_to_file(path):
            yield path
    finally:
        del os.environ[_LOG_FILE]


@contextmanager
def stage_log(stage: str) -> Iterator[None]:
    """Under plain `dvc repro` or a flow, `tasks` starts the file, since it always runs first."""
    latest = max(layout.logs_folder().glob("*.log"), default=None) if stage != "tasks" else None
    with log_to_file(Path(os.environ.get(_LOG_FILE) or latest or _new_file())):
        try:
            yield
        except Exception:
            logger.debug("%s%s", _STOPPED, format_exception())
            raise


def why_stopped(log: Path) -> str:
    """The error of the stage that stopped the run, if one did."""
    found = re.search(f"{_STOPPED}(.*)", log.read_text(encoding="utf-8"), re.DOTALL)
    return found[1].strip() if found else ""


def _new_file() -> Path:
    return layout.logs_folder() / f"{datetime.now():%Y%m%d-%H%M%S}.log"
