"""One run at a time, and no help needed after a killed one."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from envrig.experiment import layout
from envrig.utils.errors import EnvrigError

# Holds the process id of the `envrig run` that started a stage.
RUN_PID = "ENVRIG_RUN_PID"

_WORKSPACE_LOCK = Path(".dvc/tmp/rwlock")
_RECORD = Path("dvc.lock")
_GRACE_SECONDS = 5


class BusyError(EnvrigError):
    """Another run is using the experiment."""


@contextmanager
def exclusive_run(wait_seconds: float = 0) -> Iterator[None]:
    """Held from before params.yaml is written until the run is kept, which is longer than DVC holds its own lock."""
    deadline = time.monotonic() + wait_seconds + _GRACE_SECONDS  # the stages of a killed run take a moment to end
    with ExitStack() as held:
        with suppress(Timeout):
            held.enter_context(lock := FileLock(layout.lock("run"), timeout=wait_seconds + _GRACE_SECONDS))
            while _lock_is_held() and time.monotonic() < deadline:
                time.sleep(0.2)
        if not lock.is_locked or _lock_is_held():
            raise BusyError("another run is using this experiment. Wait for it to end, or stop it.")
        _remove_stale_locks()
        yield


@contextmanager
def if_free() -> Iterator[bool]:
    """Whether no run uses the experiment. If so, none starts meanwhile."""
    lock = FileLock(layout.lock("run"), timeout=0)
    with ExitStack() as held:
        with suppress(Timeout):
            held.enter_context(lock)
        yield lock.is_locked and not _lock_is_held()


@contextmanager
def require_stable_params() -> Iterator[None]:
    """DVC would record a stage as done under params that it never used."""
    before = layout.PARAMS.read_bytes()
    try:
        yield
    finally:
        if changed := layout.PARAMS.read_bytes() != before:
            _RECORD.unlink(missing_ok=True)  # the stages run again, from the journal
    if changed:
        raise EnvrigError(f"{layout.PARAMS} was edited during the run. Nothing is lost: run again.")


def _remove_stale_locks() -> None:
    """DVC writes both files in place, so a kill can leave either cut short. It also takes a zombie for an owner."""
    _WORKSPACE_LOCK.unlink(missing_ok=True)
    if _RECORD.exists() and not _RECORD.read_bytes().endswith(b"\n"):
        _RECORD.unlink()  # the stages run again, from the journal


def exit_with_parent() -> None:
    """Have this stage exit when DVC or `envrig run` is killed. Its workers follow."""
    starters = [os.getppid()]
    starters += [int(os.environ[RUN_PID])] if RUN_PID in os.environ else []

    def keep_checking() -> None:
        while all(map(is_alive, starters)):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=keep_checking, daemon=True).start()


def _lock_is_held() -> bool:
    try:
        lock = json.loads(_WORKSPACE_LOCK.read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    owners = [*lock.get("write", {}).values(), *(each for path in lock.get("read", {}).values() for each in path)]
    return any(is_alive(owner["pid"]) for owner in owners)


def is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
