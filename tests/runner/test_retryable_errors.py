"""A fault of the machine costs no task, no wrapper and no innocent episode."""

import os
import time
from pathlib import Path

import pytest
from toys import Counting

from envrig import Brief, EnvrigError, Stage, Wrapper
from envrig.method.generate import ProposeJob
from envrig.method.roles import Role
from envrig.method.rollouts import Rollout, RolloutConfig
from envrig.method.rows import Round, TaskRow
from envrig.method.tasks import screen_tasks
from envrig.runner.runner import Runner
from envrig.utils.errors import UnavailableError

TASKS = Counting().tasks()


class Hiccuping(Counting):
    """Each file in a folder makes one reset of the second task fail."""

    def reset(self, task_id, seed=0):
        if task_id == "to-2" and (hiccup := next(Path(os.environ["HICCUPS"]).iterdir(), None)):
            hiccup.unlink()
            raise OSError("the engine is away")
        return super().reset(task_id, seed)


class PartlyEquipped(Counting):
    def reset(self, task_id, seed=0):
        if task_id == "to-7":
            raise UnavailableError("no engine answers")
        return super().reset(task_id, seed)


class Hanging(Counting):
    def step(self, action):
        time.sleep(600 * (self.target == 1))
        return super().step(action)


class Designer:
    diagnose = name = None

    def propose(self, brief, ask):
        return Wrapper(layers=[Stage(actions=["up"])])


def ponders(env, skills):
    time.sleep(3 * env.goal.endswith("2"))
    env.step("submit")


@pytest.fixture
def hiccups(tmp_path, monkeypatch):
    (folder := tmp_path / "hiccups").mkdir()
    monkeypatch.setenv("HICCUPS", str(folder))
    return lambda count: [(folder / str(number)).touch() for number in range(count)]


def screened(make_env, journal):
    def run(jobs):
        with Runner(make_env, journal) as runner:
            return runner.run(jobs)

    return screen_tasks(run, [TaskRow(task.id, task.split, "training", task.goal, "") for task in TASKS[:7]], "")


def test_a_proposal_is_tried_again_and_then_stops_the_run(journal, hiccups):
    job = ProposeJob(Role("designer", f"{__name__}:Designer"), Round(0), None, Brief(TASKS[1], "easier", [], None))
    hiccups(5)
    with pytest.raises(EnvrigError, match=r"(?s)to-2 broke 3 times.*is away"), Runner(Hiccuping, journal) as runner:
        runner.run([job])
    with Runner(Hiccuping, journal) as runner:
        [[row]] = runner.run([job])
    assert row.layers == [Stage(actions=["up"])]


@pytest.mark.parametrize(("count", "broken"), [(1, []), (2, ["to-2"])])
def test_a_task_is_broken_only_if_it_cannot_be_graded_twice(journal, hiccups, count, broken):
    hiccups(count)
    assert [row.task_id for row in screened(Hiccuping, journal) if row.broken] == broken


def test_a_machine_that_lacks_something_stops_the_screening(journal):
    with pytest.raises(EnvrigError, match="no engine answers"):
        screened(PartlyEquipped, journal)


@pytest.mark.slow
def test_an_episode_is_not_blamed_for_the_hang_of_its_neighbour(journal):
    rollout_config = RolloutConfig(Role("agent", f"{__name__}:ponders"), 10, "", 60)
    with Runner(Hanging, journal, threads=2, timeout=1) as runner:
        rows = runner.run([Rollout(rollout_config, "baseline", Round(0), task) for task in TASKS[:2]])
    assert [row.outcome for row in rows] == ["error", "failure"]
