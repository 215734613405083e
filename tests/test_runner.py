import os
import sqlite3
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from toys import Counting, Echo, Faulty, Signalling, Touchy

from envrig import EnvrigError
from envrig.method.rollouts import Player, Rollout
from envrig.method.rows import Round
from envrig.roles import Role
from envrig.running.journal import Journal
from envrig.running.runner import Runner


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal.sqlite")


def rollouts(agent, each=1):
    player = Player(Role("agent", f"toys:{agent}"), 10, "")
    return [Rollout(player, "baseline", Round(0), task, n) for task in Counting().tasks()[:6] for n in range(each)]


def timeless(rows):
    return [replace(row.record, seconds=0) for row in rows]


def no_environment():
    raise EnvrigError("no environment here")


def counting_model(request):
    return {"command": "submit" if request["text"] == f"At {request['goal'][-1]}." else "up"}


def test_any_number_of_workers_and_lanes_gives_the_same_episodes(tmp_path):
    results = []
    for workers, lanes in ((1, 1), (2, 3)):
        with Runner(Counting, Journal(tmp_path / f"{workers}.sqlite"), workers, lanes) as runner:
            results.append(timeless(runner.run(rollouts("Guesser", each=5))))
    assert results[0] == results[1]
    assert {episode.outcome for episode in results[0]} == {"success", "failure"}


def test_a_finished_episode_is_never_played_again_unless_what_determines_it_changes(journal):
    jobs = rollouts("Guesser")
    with Runner(Counting, journal) as runner:
        first = runner.run(jobs)
    with Runner(no_environment, journal) as runner:
        assert runner.run(jobs) == first
    job = jobs[0]
    assert job.recall(journal)
    for changed in (
        replace(job, task=replace(job.task, version="edited")),
        replace(job, player=replace(job.player, version="edited")),
        replace(job, player=replace(job.player, max_steps=11)),
    ):
        assert changed.recall(journal) is None


def test_only_the_guilty_episodes_become_errors_and_they_are_not_kept(journal):
    jobs = rollouts("Counter")
    with Runner(Faulty, journal, workers=2, lanes=3) as runner:
        rows = runner.run(jobs)
    assert [row.outcome for row in rows] == ["success", "success", "error", "error", "success", "success"]
    assert "the expert fell over" in rows[2].error
    assert "exit code 7" in rows[3].error
    assert [job.recall(journal) is None for job in jobs] == [row.outcome == "error" for row in rows]


def test_an_environment_that_raised_is_not_used_again(journal):
    jobs = rollouts("Counter")
    with Runner(Faulty, journal) as runner:
        assert [row.outcome for row in runner.run([jobs[2], jobs[0]])] == ["error", "success"]


def test_a_lone_lane_runs_on_the_main_thread(journal):
    with Runner(Signalling, journal) as runner:
        assert runner.run(rollouts("Counter"))[0].outcome == "success"


def test_episodes_overlap_while_they_wait_but_take_turns_in_the_environment(journal):
    all_waiting = threading.Barrier(6, timeout=30)

    def model(request):
        if request["text"].startswith("Count to"):
            all_waiting.wait()
        return counting_model(request)

    with Runner(Touchy, journal, workers=1, lanes=6, model=model) as runner:
        assert [row.error or row.outcome for row in runner.run(rollouts("Asker"))] == ["success"] * 6


def test_an_interrupted_episode_does_not_pay_for_its_replies_again(journal):
    answered = []

    def flaky(request):
        if request["text"] == "At 2.":
            raise ConnectionError("gone")
        return steady(request)

    def steady(request):
        answered.append(request["text"])
        return counting_model(request)

    job = rollouts("Asker")[2]
    with Runner(Counting, journal, model=flaky) as runner:
        assert "gone" in runner.run([job])[0].error
    with Runner(Counting, journal, model=steady) as runner:
        assert runner.run([job])[0].outcome == "success"
    assert answered == ["Count to 3.", "At 1.", "At 2.", "At 3."]


def test_a_slow_plan_holds_up_no_other(journal):
    quick_one_finished = threading.Event()

    def model(request):
        return {"waited": request["word"] == "slow" and quick_one_finished.wait(30)}

    def slow():
        return (yield [Echo("slow")])

    def quick():
        yield []
        yield [Echo("one")]
        yield [Echo("two")]
        quick_one_finished.set()
        return "finished"

    with Runner(Counting, journal, lanes=2, model=model) as runner:
        assert runner.drive([slow(), quick()]) == [[{"waited": True}], "finished"]


def test_an_environment_that_cannot_be_built_stops_the_run(journal):
    with pytest.raises(EnvrigError, match=r"^no environment here$"), Runner(no_environment, journal) as runner:
        runner.run(rollouts("Counter"))


def test_workers_end_when_the_parent_is_killed(tmp_path):
    script = f"""
import pathlib, time, toys
from envrig.running.journal import Journal
from envrig.running.runner import Runner
def model(request):
    print("asked", flush=True)
    time.sleep(600)
Runner(toys.Counting, Journal(pathlib.Path({str(tmp_path)!r}) / "j"), model=model).run([toys.Echo("hello")])
"""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=variables) as parent:
        assert parent.stdout.readline().strip() == b"asked"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        assert parent.stdout.read() == b""  # returns once every process that shares the pipe has ended
    assert children


def test_a_journal_that_is_newer_or_no_journal_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "newer").execute("PRAGMA user_version = 99")
    with pytest.raises(EnvrigError, match="newer envrig"):
        Journal(tmp_path / "newer")
    (tmp_path / "text").write_text("not a database, though long enough to have a header" * 10)
    with pytest.raises(EnvrigError, match="Move it away"):
        Journal(tmp_path / "text")
