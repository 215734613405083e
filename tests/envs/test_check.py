import json
import random
from dataclasses import replace

import numpy as np
import pytest
from experiments import ROOT, call
from toys import Counting

import envrig
from envrig import Action, Task, Verdict


class Correct(Counting):
    def solution(self):
        return [Action.do("up")] * self.target + [Action.do("submit")]


class Unseeded(Correct):
    def __init__(self):
        self.number = random.random()

    def reset(self, task_id, seed=0):
        return replace(super().reset(task_id), text=f"Your number is {self.number}.")


class Leaking(Correct):
    leftover = 0

    def step(self, action):
        self.leftover += 1
        return super().step(action)

    def state(self):
        return {"rows in the tenant": self.leftover}


class StaysWon(Correct):
    replays_exactly = False

    def __init__(self):
        self.won = set()

    def verdict(self):
        self.won |= {self.target} if super().verdict().success else set()
        return Verdict.of(self.target in self.won)


class Shallow(Correct):
    def state(self):
        return {"steps": len(self.received)}

    def snapshot(self):
        return self.received, self.count

    def restore(self, snapshot):
        self.received, self.count = snapshot

    def _observation(self, text):
        return replace(super()._observation(text), actions=["up"])


class Brittle(Correct):
    def step(self, action):
        return super().step(Action.do(action.args["text"]))


class Mislisted(Correct):
    def action_for(self, command):
        return Action("typo") if command == "down" else Action.do(command)


class Numeric(Correct):
    def state(self):
        return {"count": np.int64(self.count)}


class Overlapping(Correct):
    def tasks(self):
        return [*super().tasks(), Task("to-03", "count to 3", "test")]


class Generous(Correct):
    def verdict(self):
        return Verdict.of(self.target == 2 or super().verdict().success)


class Drifted(Correct):
    def solution(self):
        return super().solution()[self.target == 5 :]


class Ungradable(Correct):
    def verdict(self):
        return super().verdict() if self.target != 6 else 1 / 0


@pytest.mark.parametrize(
    ("bridge", "failed", "said", "broken"),
    [
        (Correct, None, "doing nothing fails 9, and a reference solution passes 9", []),
        (Unseeded, "same_seed", "Your number is", []),
        (Leaking, "reset_restores", "rows in the tenant", []),
        (StaysWon, "reset_restores", "still won after a reset", []),
        (Shallow, "snapshot_restores", "deep copies", []),
        (Brittle, "bad_actions", "KeyError", []),
        (Mislisted, "listed_actions", "no such tool", []),
        (Numeric, "plain_data", "state() holds the int64", []),
        (Overlapping, "splits_apart", "are the same task", []),
        (Generous, "null_fails", "doing nothing passes", ["to-2"]),
        (Drifted, "reference_passes", "its reference solution fails", ["to-5"]),
        (Ungradable, "null_fails", "ZeroDivisionError", ["to-6"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_planted_bug_fails_its_own_check_alone(bridge, failed, said, broken):
    report = envrig.check(bridge)
    assert [name for name, problem in report.checks.items() if problem] == ([failed] if failed else []), report
    assert (report.passed, list(report.broken)) == (not failed, broken)
    assert said in str(report)


@pytest.mark.parametrize(
    ("bridge", "options"),
    [
        ("alfworld", {}),
        ("toy24", {}),
        ("envrig.experiment.custom.desk:Desk", {}),
        ("gymnasium", {"id": "Taxi-v4", "success": "terminated"}),
        ("gymnasium", {"id": "FrozenLake-v1", "success": "reward > 0"}),
    ],
)
def test_the_built_in_bridges_pass(bridge, options):
    report = envrig.check(bridge, **options)
    assert report.passed, report
    assert report.null_failed == report.tasks > 50


@pytest.mark.slow
def test_the_real_games_pass(real_games):
    assert envrig.check("alfworld", data=real_games).passed


@pytest.mark.slow
def test_the_command_survives_a_bridge_that_kills_its_process_and_names_the_task():
    done = call(
        ROOT / "tests" / "support", "envrig", "check", "toys:DiesWhenSolved", "--json", check=False, tracebacks=True
    )
    report = json.loads(done.stdout)
    assert [report[key] for key in ("tasks", "reference_passed", "null_failed", "broken")] == [9, 8, 8, ["to-4"]]
    assert "exit code 7" in report["reasons"]["to-4"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import envrig\nclass B(envrig.Environment): ...", "One that cannot reset cannot be used"),
        ("import envrig\nprint(oops)", "NameError: name 'oops' is not defined"),
        ("class B(:", "SyntaxError"),
        ("class B: ...", "must be a subclass of envrig.Environment"),
    ],
)
def test_a_module_that_is_no_bridge_gets_a_message(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    assert message in call(tmp_path, "envrig", "check", "mine:B", check=False).stderr
