"""Nothing that an agent starts on this machine outlives its episode, or envrig."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from processes import is_gone
from toys import Counting

from envrig import WorkspaceSpec, play
from envrig.agents.command import CommandAgent
from envrig.envs.workspaces.local import LocalFolder

# A plain child, and an orphan with a session of its own and none of our variables.
SPAWN = """sleep 600 & echo $! >> {0}
(env -i setsid sh -c 'echo $$ >> {0}; exec sleep 600' &)
until [ $(wc -l < {0}) = 2 ]; do sleep 0.01; done
"""
OWNERS = {
    "agent": "from envrig.agents.command import CommandAgent; from toys import Counting\n"
    "envrig.play(CommandAgent(['sh', '-c', sys.argv[1]]), Counting(), 'to-1', max_seconds=60)",
    "workspace": "from envrig.envs.workspaces.local import LocalFolder\n"
    "LocalFolder(envrig.WorkspaceSpec('')).run(sys.argv[1], 60)",
}


class Children:
    def __init__(self, file):
        file.touch()
        self._file, self.script = file, SPAWN.format(file)

    @property
    def pids(self):
        return [int(pid) for pid in self._file.read_text().split()]

    @property
    def alive(self):
        return [pid for pid in self.pids if not is_gone(pid)]


@pytest.fixture
def children(tmp_path):
    yield (started := Children(tmp_path / "pids"))
    for pid in started.alive:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()


def soon(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_what_a_command_agent_leaves_behind_ends_with_the_episode(children):
    episode = play(CommandAgent(["sh", "-c", children.script]), Counting(), "to-1", max_seconds=60)
    assert (episode.outcome, len(children.pids), children.alive) == ("failure", 2, [])


def test_what_a_local_command_leaves_behind_lives_until_the_workspace_ends_it(children):
    with LocalFolder(WorkspaceSpec("")) as workspace:
        workspace.run(children.script, 60)
        workspace.run("true", 60)
        assert len(children.alive) == 2
        workspace.end_processes()
        assert not children.alive


@pytest.mark.parametrize("owner", OWNERS)
def test_nothing_outlives_a_worker_that_is_killed(children, owner, tmp_path):
    command = [sys.executable, "-c", f"import sys, envrig\n{OWNERS[owner]}", f"{children.script}wait"]
    variables = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    with subprocess.Popen(command, env=variables, process_group=0) as worker:
        started = soon(lambda: len(children.alive) == 2, 60)
        os.killpg(worker.pid, signal.SIGKILL)
    assert started
    assert soon(lambda: not children.alive, 5)


def test_an_agent_whose_supervisor_is_killed_is_an_error_and_ends_too(children):
    script = f"echo $$ >> {children._file}; sleep 0.2; [ $PPID != {os.getpid()} ] && kill -9 $PPID; exec sleep 600"
    episode = play(CommandAgent(["sh", "-c", script]), Counting(), "to-1", max_seconds=5)
    assert "killed from outside" in str(episode.error)
    assert soon(lambda: not children.alive, 5)


def test_a_program_that_cannot_start_is_named():
    assert "no-such-program" in play(CommandAgent(["no-such-program"]), Counting(), "to-1", max_seconds=60).error
