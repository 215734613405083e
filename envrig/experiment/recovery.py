"""Tidy up after a killed run, so that the next one needs no help."""

import json
import os
import threading
import time
from pathlib import Path

import psutil

# Holds the process id of the `envrig run` that started a stage.
RUN_PID = "ENVRIG_RUN_PID"

_WORKSPACE_LOCK = Path(".dvc/tmp/rwlock")
_RECORD = Path("dvc.lock")
_GRACE_SECONDS = 5


def clear_wreckage() -> None:
    """DVC writes both files in place, so a kill can leave either cut short. It also takes a zombie for an owner."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while _lock_is_held():
        if time.monotonic() > deadline:
            return  # a run really is under way, and DVC will say so
        time.sleep(0.2)
    _WORKSPACE_LOCK.unlink(missing_ok=True)
    if _RECORD.exists() and not _RECORD.read_bytes().endswith(b"\n"):
        _RECORD.unlink()  # the stages run again, from the journal


def end_with_the_run() -> None:
    """Have this stage exit when DVC or `envrig run` is killed. Its workers follow."""
    starters = [os.getppid()]
    starters += [int(os.environ[RUN_PID])] if RUN_PID in os.environ else []

    def keep_checking() -> None:
        while all(map(_is_alive, starters)):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=keep_checking, daemon=True).start()


def _lock_is_held() -> bool:
    try:
        lock = json.loads(_WORKSPACE_LOCK.read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    owners = [*lock.get("write", {}).values(), *(each for path in lock.get("read", {}).values() for each in path)]
    return any(_is_alive(owner["pid"]) for owner in owners)


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
