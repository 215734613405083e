"""The parent of a KeptProcess, which ends all that descends from it. A script, so it imports nothing of envrig.

It reads what to start from the socket that it is given, and answers with two lines: the pid or an error, and the exit
code. The socket's closing is the order to end, and so the death of the process that holds the other end is one too.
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
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def keep(channel: socket.socket) -> None:
    if sys.platform == "linux":
        # Orphans become our children, whatever session they have made for themselves.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wanted, first = json.loads(channel.makefile("rb").readline()), None
    try:
        for each in _ENDING_SIGNALS:
            signal.signal(each, _leave)
        threading.Thread(target=_await_the_order, args=(channel,), daemon=True).start()
        try:
            first = subprocess.Popen(wanted["command"], env=wanted["variables"], cwd=wanted["folder"], process_group=0)
        except OSError as error:
            channel.sendall(f"{error}\n".encode(errors="replace"))
            return
        channel.sendall(b"%d\n" % first.pid)
        with suppress(ChildProcessError):  # none is left
            while True:
                pid, status = os.wait()
                if pid == first.pid:
                    channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
        while sys.platform != "linux":  # where orphans go elsewhere, and only their group can be ended
            signal.pause()
    except ConnectionError:
        pass
    finally:
        _stop_listening()
        if first and sys.platform != "linux":
            with suppress(OSError):
                os.killpg(first.pid, signal.SIGKILL)
        _end_descendants()


def _await_the_order(channel: socket.socket) -> None:
    with suppress(OSError):
        channel.recv(1)
    while True:  # a signal that comes just before a wait does not interrupt it
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(0.1)


def _leave(*signalled: object) -> None:
    _stop_listening()
    sys.exit()


def _stop_listening() -> None:
    for each in _ENDING_SIGNALS:
        signal.signal(each, lambda *signalled: None)


def _end_descendants() -> None:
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
    keep(socket.socket(fileno=int(sys.argv[1])))
