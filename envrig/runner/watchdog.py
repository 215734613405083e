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
from typing import NoReturn

from envrig.runner.env_lock import EnvLock
from envrig.utils.errors import from_users_code

_POLL_SECONDS = 0.25
_SLACK_SECONDS = 5


def start_watchdog(lock: EnvLock, timeout: float, crash_log: str, on_hang: Callable[[int, str], None]) -> None:
    """`on_hang` gets the thread that hung, and its traceback, just before the process ends."""
    file = Path(crash_log).open("w", encoding="utf-8")  # noqa: SIM115 (open for the life of the process)
    Path(crash_log).unlink()  # the parent has it open too, and may be killed before it can delete it
    faulthandler.enable(file, all_threads=False)
    faulthandler.register(signal.SIGTERM, file, chain=True)

    def poll() -> None:
        while (thread := lock.thread_inside_for(timeout)) is None:
            # Code that never releases the GIL stops this thread too, but not faulthandler's.
            faulthandler.dump_traceback_later(timeout + _SLACK_SECONDS, file=file, exit=True)
            time.sleep(_POLL_SECONDS)
        where = "".join(from_users_code(traceback.extract_stack(sys._current_frames()[thread])).format())
        on_hang(thread, f"the environment hung for {timeout:g} s (env.timeout), at:\n{where}")
        end_process()

    threading.Thread(target=poll, daemon=True).start()


def end_process() -> NoReturn:
    """At once, with all that this process has started."""
    os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit(1)
