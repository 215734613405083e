"""Later rounds, the further arms, and the commands that build on a finished run."""

import csv
import json

import pytest
from experiments import call, init, rollouts_run, settings, sql, stages_run

from envrig.experiment.commands.scale import Point, rollouts_needed

SPENT = """SELECT arm, count(*) AS n FROM episodes WHERE stage IN ('validate', 'control') AND round = {}
    GROUP BY ALL"""


def spent(folder, number):
    return {row["arm"]: row["n"] for row in sql(folder, SPENT.format(number))}


@pytest.mark.slow
@pytest.mark.full
def test_a_round_adds_only_its_own_rollouts_and_each_arm_plays_with_its_own_skills(experiment):
    call(experiment, "envrig", "run", "-S", "designer.objective=signal")  # which also wraps tasks that are always won
    before = sql(experiment, "SELECT episode_id, outcome FROM episodes ORDER BY ALL")
    done = call(experiment, "envrig", "run", "-S", "rounds=2")
    assert (stages_run(done), rollouts_run(done)) == (["tasks", "rounds", "report"], {})
    assert "round 2, baseline: 80 rollouts run" in done.stderr and "round 2" in done.stdout
    assert sql(experiment, "SELECT episode_id, outcome FROM episodes WHERE round = 1 ORDER BY ALL") == before
    assert spent(experiment, 2)["original"] == spent(experiment, 2)["reshaped"] > 0
    given = """SELECT DISTINCT stage, s.round, s.arm = e.arm AS own
        FROM episodes e JOIN episode_skills USING (episode_id) JOIN skills s USING (skill_id)
        WHERE e.round = 2 AND relation = 'retrieved' ORDER BY ALL"""
    assert [tuple(row.values()) for row in sql(experiment, given)] == [
        ("baseline", 1, True),
        ("control", 1, True),
        ("evaluate", 2, True),
        ("validate", 1, True),
    ]
    cost = sql(experiment, "SELECT value FROM results WHERE (round, arm, metric) = (2, 'reshaped', 'rollouts')")
    assert cost == [{"value": 80 + spent(experiment, 1)["reshaped"] + spent(experiment, 2)["reshaped"]}]
    assert sql(experiment, "FROM results WHERE (round, versus, metric) = (2, 'none', 'success')")

    decision = json.loads(
        call(experiment, "envrig", "promote", "--json", *settings("env.dev_tasks=30", "gate.rollouts=2")).stdout
    )
    assert (decision["outcome"], decision["round"]) == ("promoted", 2)
    assert sql(experiment, "SELECT evidence.tasks::INTEGER AS n FROM promotions") == [{"n": 30}]


@pytest.mark.slow
@pytest.mark.full
def test_the_further_arms_and_a_scaling_plot(experiment):
    arms = settings("extra_arms=[generated, undiagnosed, random_recall]", "env.eval_splits=[dev]", "retrieval.top_k=1")
    done = call(experiment, "envrig", "scale", "8", "-Sdesigner.max_revisions=1", *arms)
    assert "the best that both reach" in done.stdout
    assert spent(experiment, 1)["generated"] == spent(experiment, 1)["reshaped"] > 0
    clustered = sql(experiment, "SELECT arm, count(cluster_id) > 0 AS any FROM wrappers GROUP BY ALL ORDER BY ALL")
    assert clustered == [{"arm": "reshaped", "any": True}, {"arm": "undiagnosed", "any": False}]
    played = (
        "SELECT DISTINCT role FROM episodes JOIN tasks USING (task_id) WHERE (stage, arm) = ('control', 'generated')"
    )
    assert sql(experiment, played) == [{"role": "generated"}]
    recalled = """SELECT count(*) AS n, count(DISTINCT (task_id, skill_id)) AS different FROM episodes
        JOIN episode_skills USING (episode_id) WHERE stage = 'evaluate' AND arm IN ('reshaped', 'random_recall')"""
    [row] = sql(experiment, recalled)
    assert row["n"] / 2 < row["different"]
    assert len(list(csv.DictReader((experiment / "scaling" / "scaling.csv").open()))) == 6
    assert "rollouts spent" in (experiment / "scaling" / "scaling.svg").read_text()


def test_the_rollouts_needed_are_those_for_the_best_rate_that_both_arms_reach():
    curves = {"reshaped": [(100, 0.5), (200, 0.9), (400, 1.0)], "original": [(100, 0.2), (400, 0.8), (800, 0.7)]}
    points = [Point("test", arm, 0, *each, None, None, "") for arm, curve in curves.items() for each in curve]
    assert "80.0%, the best that both reach, reshaped needs 200 rollouts and original 400" in rollouts_needed(points)


@pytest.mark.slow
@pytest.mark.full
def test_an_own_wrapping_arm_is_diagnosed_by_its_own_failures_in_a_later_round(tmp_path):
    init(tmp_path)
    small = (
        "env.train_tasks=3",
        "env.eval_tasks=2",
        "env.max_steps=8",
        "baseline.rollouts=2",
        "designer.max_revisions=0",
    )
    call(tmp_path, "envrig", "run", *settings(*small, "rounds=2", "extra_arms=[{name: twin, episodes: wrapped}]"))
    rows = sql(tmp_path, "SELECT cluster_id FROM wrappers WHERE (arm, round, direction) = ('twin', 2, 'easier')")
    assert rows and all(row["cluster_id"].startswith("twin-s0-r2-") for row in rows)
