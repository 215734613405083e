"""Later rounds redo no earlier work, and stop when they add nothing."""

import re

import pytest
from experiments import call, settings, sql

pytestmark = pytest.mark.slow


def test_a_run_stops_after_a_round_that_adds_nothing_and_studies_each_round_once(tmp_path):
    call(tmp_path, "envrig", "init", ".", "--preset", "custom")
    small = settings("env.train_tasks=12", "env.eval_tasks=10", "baseline.rollouts=1", "rounds=9")
    done = call(tmp_path, "envrig", "run", *small)
    [row] = sql(tmp_path, "SELECT max(round) AS last FROM results")
    last = row["last"]
    assert 2 <= last < 9 and f"stopped after round {last} of 9" in done.stdout
    # Two arms study 12 tasks each. All notes of the first round are known.
    studied, known = map(int, re.search(r"round 2, mine: (\d+) tasks run, (\d+) taken", done.stderr).groups())
    assert studied <= 24 <= known
    assert sql(tmp_path, f"SELECT sum(replays)::INT AS n FROM mining WHERE round = {last}") == [{"n": 0}]

    call(tmp_path, "envrig", "run", *settings(f"rounds={last + 1}", "stop_early=false"))
    assert sql(tmp_path, "SELECT max(round) AS last FROM results") == [{"last": last + 1}]
