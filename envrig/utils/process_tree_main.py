"""The supervisor of a ProcessTree, which kills all its descendants. A script, so it imports nothing of envrig.

It reads what to start from the socket that it is given, and answers with two lines: the pid or an error, and the exit
code. It ends when the socket closes, and so also when the process that holds the other end dies.
"""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_EXIT_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def supervise(channel: socket.socket) -> None:
    if sys.platform == "linux":
        # Orphans become our children, whatever session they have made for themselves.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    request, child = json.loads(channel.makefile("rb").readline()), None
    try:
        for each in _EXIT_SIGNALS:
            signal.signal(each, _exit)
        threading.Thread(target=_exit_when_closed, args=(channel,), daemon=True).start()
        try:
            child = subprocess.Popen(
                request["command"], env=request["variables"], cwd=request["folder"], process_group=0
            )
        except OSError as error:
            channel.sendall(f"{error}\n".encode(errors="replace"))
            return
        channel.sendall(b"%d\n" % child.pid)
        with suppress(ChildProcessError):  # none is left
            while True:
                pid, status = os.wait()
                if pid == child.pid:
                    channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
        while sys.platform != "linux":  # where orphans go elsewhere, and only their group can be ended
            signal.pause()
    except ConnectionError:
        pass
    finally:
        _ignore_signals()
        if child and sys.platform != "linux":
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        _kill_descendants()


def _exit_when_closed(channel: socket.socket) -> None:
    with suppress(OSError):
        channel.recv(1)
    while True:  # a signal that comes just before a wait does not interrupt it
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(0.1)


def _exit(*args: object) -> None:
    _ignore_signals()
    sys.exit()


def _ignore_signals() -> None:
    for each in _EXIT_SIGNALS:
        signal.signal(each, lambda *args: None)


def _kill_descendants() -> None:
    """A generation at a time: those whom a killed child leaves behind are our children by the time it is reaped."""
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)  # which raises if there is none, and so spares the search
        while killed := [pid for pid in _children() if _kill(pid)]:
            for pid in killed:
                os.waitpid(pid, 0)


def _children() -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(entry.name))
    return found


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:  # it has become another user's
        return False
    return True


if __name__ == "__main__":
    supervise(socket.socket(fileno=int(sys.argv[1])))
