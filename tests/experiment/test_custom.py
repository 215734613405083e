"""A user's own environment and roles, through the real pipeline."""

import importlib.util
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from experiments import ROOT, VARIABLES, call, init, rollouts_run, sql, stages_run

import envrig

pytestmark = pytest.mark.slow

OWN_ROLES = """
import envrig
from words import LESSON

class Designer:
    def diagnose(self, failure, peers, ask):
        return envrig.Diagnosis("hasty", "It settled too soon.")

    def name(self, diagnoses, ask):
        return "my cluster"

    def propose(self, brief, ask):
        if not brief.attempts:
            return envrig.Wrapper(layers=[envrig.Stage(actions=[envrig.Action("verify_customer")])], weakness="mine")

class Miner:
    def study(self, task, episodes, replayer, ask):
        return [episode.id for episode in episodes if episode.won]

    def distil(self, notes):
        return [envrig.Skill("Verify", "any return", LESSON, sources=tuple(sum(notes, [])))]
"""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    call(folder, "envrig", "init", ".", "--preset", "custom")
    call(folder, "envrig", "run")
    return folder


@pytest.fixture
def copy(desk, tmp_path):
    return shutil.copytree(desk, tmp_path / "copy")


def test_the_example_runs_with_no_key_and_its_skills_help(desk):
    query = "SELECT arm, value FROM results WHERE (split, metric) = ('test', 'success') AND versus IS NULL"
    rates = {row["arm"]: row["value"] for row in sql(desk, query)}
    assert rates["reshaped"] > 0.8 > 0.5 > rates["none"]
    assert rates["original"] > rates["none"]
    assert len((desk / "desk.py").read_text().partition("class Desk")[2].splitlines()) <= 60


def test_a_bridge_that_cannot_reset_is_refused_before_any_rollout(copy):
    edit(copy / "desk.py", "self.ledger: list[str] = []", "self.ledger = getattr(self, 'ledger', [])")
    edit(copy / "desk.py", 'return "The customer is who they say."', 'return f"Check {len(self.ledger)}."')
    done = call(copy, "envrig", "run", check=False)
    assert "the bridge cannot reset" in done.stderr
    assert stages_run(done) == ["tasks"]


@pytest.mark.full
def test_own_roles_reach_a_report_and_an_edit_repeats_only_what_it_touches(copy):
    (copy / "roles.py").write_text(OWN_ROLES)
    (copy / "words.py").write_text("LESSON = 'Do verify_customer() first.'")
    broken, crashing = (row["task_id"] for row in sql(copy, "FROM tasks WHERE role = 'training' LIMIT 2"))
    edit(copy / "desk.py", "return Verdict.of(", f"return Verdict.of(self.order == {1000 + int(broken[7:])} or ")
    edit(
        copy / "agent.py",
        "        untried =",
        f"        assert '{1000 + int(crashing[7:])}' not in session.goal\n        untried =",
    )
    kinds = ("-Sagent.kind=agent:Policy", "-Sdesigner.kind=roles:Designer", "-Sminer.kind=roles:Miner")
    done = call(copy, "envrig", "run", *kinds, "-Senv.dev_tasks=20")
    assert f"{broken} is broken and left out: doing nothing passes" in done.stderr
    assert all(said in done.stdout for said in ("matches the wrappers in rollouts", "1 broken", "5 episodes broke"))
    assert rollouts_run(done)["baseline"] == 40 * 5  # another task has taken its place
    assert sql(copy, "SELECT DISTINCT task_id FROM episodes WHERE error LIKE '%agent.py%'") == [{"task_id": crashing}]
    assert sql(copy, "SELECT DISTINCT name, weakness FROM clusters, wrappers WHERE origin = 'designer'") == [
        {"name": "my cluster", "weakness": "mine"}
    ]

    edit(copy / "agent.py", "        assert", "        session.report_tokens(50)  #")
    done = call(copy, "envrig", "run")
    spent = {row["arm"]: row["value"] for row in sql(copy, "FROM results WHERE metric = 'tokens'")}
    assert 0 < spent["reshaped"] <= spent["original"] < spent["reshaped"] * 1.05
    assert "in rollouts" not in done.stdout

    edit(copy / "words.py", "first", "at once")
    done = call(copy, "envrig", "run")
    assert {"baseline", "control"}.isdisjoint(stage for stage, count in rollouts_run(done).items() if count)
    assert "at once" in sql(copy, "FROM skills")[0]["content"]


@pytest.mark.skipif(not importlib.util.find_spec("textworld"), reason="needs TextWorld: the alfworld extra")
@pytest.mark.parametrize(
    ("script", "bridge"),
    [("make_games.py", "cooking:Cooking"), pytest.param("simple.py", "simple:Simple", marks=pytest.mark.full)],
)
def test_the_textworld_examples_pass_the_checker(tmp_path, script, bridge):
    call(ROOT / "examples" / "cooking", sys.executable, script, str(tmp_path), "1", "1")
    report = envrig.check(bridge, data=tmp_path)
    assert (report.passed, report.reference_passed) == (True, 2), report


def test_with_review_required_the_run_waits_and_only_approved_wrappers_are_mined(copy):
    weakness = (
        "-Sagent.kind=agent:Policy",
        "-Sdesigner.objective=weakness",
        "-Sdesigner.weakness=settles without verifying",
    )
    assert "waits for a decision on" in call(copy, "envrig", "run", "-Sreview=required", *weakness, check=False).stderr
    shown = call(copy, "envrig", "review").stdout
    assert all(
        part in shown for part in ("settles without verifying", "require_before(", "measure went from", "got:  nothing")
    )
    first, second, third, *rest = re.findall(r"^=== \d+ of \d+: (\w+)", shown, re.MULTILINE)

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"what\nr too strict\napprove\nq\n")
    subprocess.run(["envrig", "review"], cwd=copy, env=VARIABLES, stdin=terminal, capture_output=True, check=True)
    assert "names 0 of" in call(copy, "envrig", "review", "--approve", "nope", check=False).stderr
    assert "0 wrappers wait" in call(copy, "envrig", "review", "--reject", third[:8], "--approve-rest").stderr
    assert stages_run(call(copy, "envrig", "run")) == ["tasks", "mine", "evaluate", "rounds", "report"]

    reviews = {row["wrapper_id"]: (row["review"], row["review_note"]) for row in sql(copy, "FROM wrappers")}
    assert [reviews[key] for key in (first, second, third)] == [
        ("rejected", "too strict"),
        ("approved", ""),
        ("rejected", ""),
    ]
    [counts] = sql(
        copy,
        """SELECT (SELECT rollouts FROM mining WHERE arm = 'reshaped')
            - (SELECT count(*) FROM episodes WHERE stage = 'baseline') AS mined,
        sum(rollouts) FILTER (review = 'approved') AS approved, sum(rollouts) AS paid FROM wrappers""",
    )
    assert counts["mined"] == counts["approved"] == 5 * (len(rest) + 1) < counts["paid"]


@pytest.mark.full
def test_a_band_and_chains_across_bridges_run_in_the_pipeline(tmp_path):
    init(tmp_path)
    shutil.copy(ROOT / "tests" / "support" / "toys.py", tmp_path)
    settings = (
        "-Senv.bridge=toys:Counting",
        "-Sagent.kind=toys:counts_or_guesses",
        "-Senv.max_steps=30",
        "-Sworkers=1",
    )
    call(tmp_path, "envrig", "run", *settings, "-Sother_envs={puzzles: {bridge: toy24}}")
    assert sql(tmp_path, "FROM wrappers WHERE layers->>'$[0].env' = 'puzzles' AND rollouts = 5")
    assert sql(tmp_path, "FROM steps WHERE part = 1 AND env_action LIKE 'combine(%'")
    assert not sql(tmp_path, "FROM episodes WHERE outcome = 'error'")

    call(tmp_path, "envrig", "run", "-Sagent.kind=toys:Guesser", "-Sdesigner.objective=band")
    assert sql(tmp_path, "FROM wrappers WHERE rung > 0")
    spent = {row["stage"]: row["n"] for row in sql(tmp_path, "SELECT stage, count(*) AS n FROM episodes GROUP BY ALL")}
    assert spent["control"] == spent["validate"] > 0
