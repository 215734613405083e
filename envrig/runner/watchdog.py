"""Ends a worker whose environment hangs, and has a dying one say where it was."""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TextIO

from envrig.runner.env_lock import EnvLock
from envrig.utils.errors import from_users_code

_BEAT_SECONDS = 0.25
_SLACK_SECONDS = 5


def start_watchdog(env_lock: EnvLock, timeout: float, crash_log: str, blame: Callable[[int, str], None]) -> None:
    """`blame` gets the thread that hung, and its traceback, just before the process ends."""
    file = Path(crash_log).open("w", encoding="utf-8")  # noqa: SIM115 (open for the life of the process)
    Path(crash_log).unlink()  # the parent has it open too, and may be killed before it can tidy up
    _trace_deaths(file)

    def patrol() -> None:
        while not ((turn := env_lock.longest_inside) and time.monotonic() - turn.since > timeout):
            # Code that never lets go of the interpreter stops this thread too, but not faulthandler's.
            faulthandler.dump_traceback_later(timeout + _SLACK_SECONDS, file=file, exit=True)
            time.sleep(_BEAT_SECONDS)
        where = "".join(from_users_code(traceback.extract_stack(sys._current_frames()[turn.thread])).format())
        blame(turn.thread, f"the environment hung for {timeout:g} s (env.timeout), at:\n{where}")
        end_process()

    threading.Thread(target=patrol, daemon=True).start()


def end_process() -> NoReturn:
    """At once, with all that this process has started."""
    os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit(1)


def _trace_deaths(file: TextIO) -> None:
    faulthandler.enable(file, all_threads=False)
    faulthandler.register(signal.SIGTERM, file, chain=True)
    worker, exit_now = os.getpid(), os._exit

    def traced_exit(status: int) -> NoReturn:
        if os.getpid() == worker:
            faulthandler.dump_traceback(file, all_threads=False)
        exit_now(status)

    os._exit = traced_exit  # no hook or signal sees this way out
