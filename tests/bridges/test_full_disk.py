"""A full disk is an error, unless the agent clearly filled it."""

import os
import shutil

import pytest
from bridge_tasks import EXAMPLE, LOCAL, WRITE, bash, run_python

import envrig
from envrig import Action, EnvrigError
from envrig.envs.workspaces.container import Container

PRINT_FULL_DISK = "echo 'write error: No space left on device'"


@pytest.fixture
def fill(monkeypatch):
    """After `fill()`, every folder of this machine seems to lie on a disk of 10 MB with no free space."""
    full = os.statvfs_result((1000, 1000, 10_000, 0, 0, 9999, 5000, 5000, 0, 255))
    return lambda: monkeypatch.setattr(os, "statvfs", lambda path: full)


@pytest.fixture
def local(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "tasks.jsonl").write_text('{"id": 1, "instruction": "Make the file."}')
    options = {"image": str(tmp_path / "repo"), "test_command": "[ -f done ]"}
    with envrig.make("container", data=str(tmp_path / "tasks.jsonl"), **options, **LOCAL) as env:
        yield env


def outcome(env, command):
    return envrig.play(lambda session, skills: session.step(Action("bash", {"command": command})), env, "1").outcome


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"{PRINT_FULL_DISK}; touch done", "error"),
        ("touch done; false", "error"),
        ("true", "error"),
        ("touch done", "success"),
        (f"head -c 6000000 /dev/urandom > big; {PRINT_FULL_DISK}", "failure"),
    ],
)
def test_on_a_full_disk_only_an_agent_that_filled_it_can_fail(local, fill, command, expected):
    fill()
    assert outcome(local, command) == expected


def test_words_about_a_full_disk_do_not_make_one(local):
    assert outcome(local, f"{PRINT_FULL_DISK}; false") == "failure"


def test_tests_that_cannot_be_put_on_a_disk_that_the_agent_filled_are_its_failure(local, fill, monkeypatch):
    def refuse(self, files):
        raise OSError(28, "No space left on device")

    fill()
    monkeypatch.setattr("envrig.envs.workspaces.local.LocalFolder.put", refuse)
    assert [outcome(local, each) for each in ("true", "head -c 6000000 /dev/urandom > big")] == ["error", "failure"]


@pytest.mark.slow
def test_a_container_whose_disk_is_really_full_is_an_error(image, tmp_path):
    """The small /dev/shm is its work folder, and what fills that is not counted as the container's own."""
    task = shutil.copytree(EXAMPLE / "tasks" / "count-errors", tmp_path / "task")
    (task / "task.toml").write_text(f"[environment]\ndocker_image = '{image}'\nworkdir = '/dev/shm'")
    with envrig.make("container", data=str(task)) as env:
        env.reset("task")
        env._workspace.run("cat /dev/zero > others; head -c 3000000 /dev/urandom > /tmp/own", 60)
        with pytest.raises(EnvrigError, match="disk of the workspace is full"):
            bash(env, "echo 2 > answer.txt")
        assert 3_000_000 <= env._workspace.written_bytes() < 4_000_000


@pytest.mark.slow
@pytest.mark.full
def test_a_patch_that_is_graded_on_a_full_disk_gets_no_verdict(toy_repo, monkeypatch):
    bash(toy_repo, "touch new")
    run = Container.run

    def in_a_full_grader(self, command, seconds, **more):
        full = command.startswith("stat -f") and self is not toy_repo._open
        return run(self, "echo 0 9999999 4096 0 0" if full else command, seconds, **more)

    monkeypatch.setattr(Container, "run", in_a_full_grader)
    with pytest.raises(EnvrigError, match="is full"):
        toy_repo.verdict()


@pytest.mark.slow
@pytest.mark.usefixtures("libreoffice")
def test_a_workbook_that_is_recalculated_on_a_full_disk_gets_no_verdict(sums, fill):
    run_python(sums, WRITE.format("=A2+A1"))
    fill()
    with pytest.raises(EnvrigError, match="disk of LibreOffice is full"):
        sums.verdict()
