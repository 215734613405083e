import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from runner_jobs import access, counting_model, rollouts, timeless
from toys import Counting, Echo, Faulty, Signalling, Touchy

from envrig import EnvrigError
from envrig.runner.budget import Budget
from envrig.runner.journal import Journal
from envrig.runner.runner import Runner
from envrig.utils.errors import ModelError


def no_environment():
    raise EnvrigError("no environment here")


def test_any_number_of_workers_and_threads_gives_the_same_episodes(tmp_path):
    results = []
    for workers, threads in ((1, 1), (2, 3)):
        with Runner(Counting, Journal(tmp_path / f"{workers}.sqlite"), workers, threads) as runner:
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
    assert job.load(journal)
    for changed in (
        replace(job, task=replace(job.task, version="edited")),
        replace(job, config=replace(job.config, version="edited")),
        replace(job, config=replace(job.config, max_steps=11)),
    ):
        assert changed.load(journal) is None


def test_only_the_guilty_episodes_become_errors_and_they_are_not_kept(journal):
    jobs = rollouts("Counter")
    with Runner(Faulty, journal, workers=2, threads=3) as runner:
        rows = runner.run(jobs)
    assert [row.outcome for row in rows] == ["success", "success", "error", "error", "success", "success"]
    assert "the expert fell over" in rows[2].error
    assert "exit code 7" in rows[3].error
    assert [job.load(journal) is None for job in jobs] == [row.outcome == "error" for row in rows]


def test_an_environment_that_raised_is_not_used_again(journal):
    jobs = rollouts("Counter")
    with Runner(Faulty, journal) as runner:
        assert [row.outcome for row in runner.run([jobs[2], jobs[0]])] == ["error", "success"]


def test_a_single_thread_runs_on_the_main_thread(journal):
    with Runner(Signalling, journal) as runner:
        assert runner.run(rollouts("Counter"))[0].outcome == "success"


def test_episodes_overlap_while_they_wait_but_take_turns_in_the_environment(journal):
    all_waiting = threading.Barrier(6, timeout=30)

    def model(goal, text):
        if text == "At 1.":
            all_waiting.wait()
        return counting_model(goal, text)

    with Runner(Touchy, journal, workers=1, threads=6, model=access(model)) as runner:
        assert [row.error or row.outcome for row in runner.run(rollouts("Asker"))] == ["success"] * 6


def test_an_interrupted_episode_does_not_pay_for_its_replies_again(journal):
    answered = []

    def flaky(goal, text):
        if text == "At 2.":
            raise ModelError("gone", retryable=True)
        return steady(goal, text)

    def steady(goal, text):
        answered.append(text)
        return counting_model(goal, text)

    job = rollouts("Asker")[2]
    with Runner(Counting, journal, model=access(flaky)) as runner:
        assert runner.run([job])[0].error == "gone"
    with Runner(Counting, journal, model=access(steady)) as runner:
        assert runner.run([job])[0].outcome == "success"
    assert answered == ["Count to 3.", "At 1.", "At 2.", "At 3."]
    with Runner(no_environment, journal) as runner:
        assert runner.run([job])[0].tokens == 40
        assert sorted(call.prompt for call in runner.take_calls()) == sorted(answered)


@pytest.mark.slow
def test_a_call_in_flight_when_its_worker_dies_is_not_made_twice(journal):
    asked = []

    def model(goal, text):
        asked.append((goal, text))
        if (goal, text) == ("count to 1", "At 1."):
            time.sleep(3)
        elif goal == "count to 4":
            time.sleep(0.5)
        return counting_model(goal, text)

    jobs = rollouts("Asker")
    with Runner(Faulty, journal, threads=2, model=access(model)) as runner:
        assert [row.outcome for row in runner.run([jobs[0], jobs[3]])] == ["success", "error"]
    assert len(asked) == len(set(asked))


def test_a_budget_stops_the_run_with_every_call_kept_and_raising_it_resumes(journal):
    asked = []

    def model(*texts):
        asked.append(texts)
        return counting_model(*texts)

    limited = access(model, concurrency=3, budget=Budget(tokens=95))
    with pytest.raises(EnvrigError, match=r"raise budget\.tokens"), Runner(Counting, journal, 1, 6, limited) as runner:
        runner.run(rollouts("Asker"))
    assert 10 <= len(asked) <= 12
    assert journal.spending().tokens == 10 * len(asked)
    with Runner(Counting, journal, 1, 6, access(model, budget=Budget(tokens=10_000))) as runner:
        assert all(row.outcome == "success" for row in runner.run(rollouts("Asker")))
    assert len(asked) == len(set(asked))


def test_a_refused_key_is_tried_once_and_makes_no_episode_an_error(journal):
    tries = []

    def refusing(*texts):
        tries.append(texts)
        raise EnvrigError("bad key")

    with pytest.raises(EnvrigError, match=r"^bad key$"), Runner(Counting, journal, 1, 6, access(refusing)) as runner:
        runner.run(rollouts("Asker"))
    assert len(tries) == 1


def test_many_errors_in_a_row_stop_the_run(journal):
    tries = []

    def rejecting(*texts):
        tries.append(texts)
        raise ModelError("rejected")

    with (
        pytest.raises(EnvrigError, match=r"20 episodes in a row.*rejected"),
        Runner(Counting, journal, model=access(rejecting)) as runner,
    ):
        runner.run(rollouts("Asker", each=10))
    assert len(tries) < 25


def test_old_errors_do_not_stop_a_rerun(journal):
    def rejecting_some(goal, text):
        if goal == "count to 2":
            raise ModelError("rejected")
        return "submit"

    jobs = sorted(rollouts("Asker", each=25), key=lambda job: job.index)
    for _ in range(2):
        with Runner(Counting, journal, model=access(rejecting_some)) as runner:
            assert sum(row.outcome == "error" for row in runner.run(jobs)) == 25


def test_the_empty_replies_that_broke_an_episode_are_asked_for_again(journal):
    answers = {"Count to 1.": "up", "At 1.": ""}
    with Runner(Counting, journal, model=access(lambda goal, text: answers.pop(text))) as runner:
        assert runner.run(rollouts("Asker")[:1])[0].outcome == "error"
        answers["At 1."] = "submit"
        assert runner.run(rollouts("Asker")[:1])[0].outcome == "success"


def test_a_slow_plan_holds_up_no_other(journal):
    quick_one_finished = threading.Event()

    def model(word):
        return word == "slow" and quick_one_finished.wait(30)

    def slow():
        yield [Echo("first")]
        return (yield [Echo("slow")])

    def quick():
        yield []
        for word in ("one", "two", "three"):
            yield [Echo(word)]
        quick_one_finished.set()
        return "finished"

    with Runner(Counting, journal, threads=2, model=access(model)) as runner:
        assert runner.drive([slow(), quick()]) == [[True], "finished"]


def test_a_torn_last_write_loses_that_entry_alone(tmp_path):
    journal = Journal(tmp_path / "whole")
    journal.put("first", "kept")
    journal.put("second", "torn")
    shutil.copy(tmp_path / "whole", tmp_path / "torn")
    (tmp_path / "torn-wal").write_bytes((tmp_path / "whole-wal").read_bytes()[:-100])
    torn = Journal(tmp_path / "torn")
    assert (torn.get("first"), torn.get("second")) == ("kept", None)


def test_an_environment_that_cannot_be_built_costs_episodes_until_the_run_stops(journal):
    with Runner(no_environment, journal) as runner:
        assert {row.error for row in runner.run(rollouts("Counter"))} == {"no environment here"}
        with pytest.raises(EnvrigError, match=r"in a row broke.*no environment here"):
            runner.run(rollouts("Counter", each=5))


def test_workers_end_when_the_parent_is_killed(tmp_path):
    script = f"""
import pathlib, time, toys
from envrig.runner.journal import Journal
from envrig.runner.runner import Runner
from envrig.runner.gateway import ModelAccess
def model(request):
    print("asked", flush=True)
    time.sleep(600)
Runner(toys.Counting, Journal(pathlib.Path({str(tmp_path)!r}) / "j"), model=ModelAccess(model)).run(
    [toys.Echo("hello")]
)
"""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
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
