import os
import subprocess
import sys
import threading

import pytest

from envrig import EnvrigError, WorkspaceSpec
from envrig.envs.workspaces.container import LABEL, Container
from envrig.envs.workspaces.engine import engine
from envrig.envs.workspaces.local import LocalFolder


@pytest.fixture(params=["container", "local"])
def workspace(request):
    if request.param == "local":
        opened = LocalFolder(WorkspaceSpec(""))
    else:
        opened = Container(WorkspaceSpec(request.getfixturevalue("image"), "/work"))
    with opened:
        yield opened


@pytest.fixture
def container(image):
    with Container(WorkspaceSpec(image, memory_mb=128, processes=32)) as opened:
        yield opened


def owned_by(pid):
    found = engine().containers(all=True, filters={"label": LABEL})
    return [each for each in found if each["Labels"][LABEL].split()[1] == str(pid)]


def test_files_and_commands_go_in_and_out(workspace):
    workspace.put({"/work/a b/in.bin": b"\xff\x00"})
    result = workspace.run("cp 'a b/in.bin' out; ln -s out link; echo one; echo two >&2; exit 3", 30)
    assert (result.text, result.exit_code) == ("one\ntwo\n", 3)
    assert [workspace.get(f"/work/{name}") for name in ("out", "link", "a b", "none")] == [b"\xff\x00", *[None] * 3]


@pytest.mark.parametrize(
    ("command", "seconds", "limit"),
    [
        ("trap '' TERM; sleep 999", 1, "time"),
        ("exec >&- 2>&-; sleep 999", 1, "time"),
        ("head -c 1G /dev/zero", 99, "output"),
    ],
)
def test_a_limit_stops_a_command_and_keeps_the_files(workspace, command, seconds, limit):
    assert workspace.run(f"echo kept > file; {command}", seconds).stopped == limit
    assert workspace.run("cat file", 30).text == "kept\n"


def test_no_variable_of_the_host_gets_in(workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-canary")
    listed = workspace.run("env", 30, variables={"GIVEN": "yes"}).text
    assert "GIVEN=yes" in listed
    assert "sk-canary" not in listed


def test_a_container_has_no_network_and_only_root_has_rights_and_only_over_its_own_files(container):
    assert container.run("ls /sys/class/net; touch /made && chown 7 /made", 30).text.split() == ["lo"]
    root, other = (container.run("grep CapEff /proc/self/status", 30, user=user).text.split()[1] for user in "07")
    chown_to_setuid_and_low_ports = 0b100_1111_1011
    assert (int(root, 16), int(other, 16)) == (chown_to_setuid_and_low_ports, 0)


@pytest.mark.slow
def test_a_container_outlives_too_much_memory_and_too_many_processes(container):
    assert container.run("python3 -c 'b = b\"x\" * 600_000_000'", 60).exit_code == 137
    container.run("for n in $(seq 99); do sleep 99 > /dev/null 2>&1 & done", 3)
    assert container.run("echo alive", 30).text.endswith("alive\n")


def test_a_container_that_is_killed_during_a_command_is_an_error(container):
    threading.Timer(1, engine().kill, [container.id]).start()
    with pytest.raises(EnvrigError, match="killed"):
        container.run("sleep 20", 30)


def test_the_next_run_removes_what_a_killed_process_left_and_nothing_else(container, image):
    code = (
        "import os, envrig.envs.workspaces.container as c;"
        f"kept = c.Container(c.WorkspaceSpec({image!r})); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        Container.tidy_up()
        assert len(owned_by(owner.pid)) == 1
        owner.kill()
    Container.tidy_up()
    assert not owned_by(owner.pid)
    assert container.id in [each["Id"] for each in owned_by(os.getpid())]
