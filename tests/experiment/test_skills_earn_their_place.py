"""Planted skills and GEPA, in a whole run."""

import shutil

import planted
import pytest
from experiments import call, rollouts_run, settings, sql

from envrig.testing import ScriptedEndpoint

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    call(folder, "envrig", "init", ".", "--preset", "custom")
    shutil.copy(planted.__file__, folder)
    with ScriptedEndpoint(planted.miner) as endpoint:
        given = settings(
            *("env.bridge=planted:Doors", "agent.kind=planted:agent", "miner.kind=llm", "baseline.rollouts=2"),
            *(f"llm.base_url={endpoint.url}", "llm.model=m", "extra_arms=[gepa, gepa_wrapped]"),
        )
        call(folder, "envrig", "run", *given)
        yield folder


@pytest.mark.parametrize("arm", ["original", "reshaped"])
def test_the_harmful_lesson_three_of_four_paraphrases_and_the_answers_leave_with_a_reason(run, arm):
    bank = sql(run, f"SELECT title, content FROM skills WHERE arm = '{arm}' AND kind = 'lesson'")
    dropped = {row["title"]: row["reason"] for row in sql(run, f"FROM dropped_skills WHERE arm = '{arm}'")}
    assert planted.SOUND[0] in [row["title"] for row in bank]
    assert ["knock" in row["content"].lower() for row in bank].count(True) == 1 and len(bank) == 2
    assert dropped[planted.HARMFUL[0]].startswith("it seems to harm")
    assert "belongs to one training task" in dropped["The code"]
    assert [dropped.get(title) for title, *_ in planted.PARAPHRASES].count("the curator merged or rewrote it") == 3


def test_skills_are_tested_on_bare_training_tasks_and_both_arms_are_charged_alike(run):
    tests = """SELECT arm, count(*) AS n, count(wrapper_id) AS wrapped, list(DISTINCT role) AS roles
        FROM episodes JOIN tasks USING (task_id) WHERE stage = 'mine' GROUP BY ALL"""
    arms = {row.pop("arm"): row for row in sql(run, tests)}
    assert all(row["roles"] == ["training"] for row in arms.values())
    assert all(70 <= arms[arm]["n"] <= 80 and not arms[arm]["wrapped"] for arm in ("original", "reshaped"))
    assert arms["gepa_wrapped"]["wrapped"] and not arms["gepa"]["wrapped"]
    [charged] = sql(run, "SELECT value FROM results WHERE (arm, metric) = ('reshaped', 'rollouts')")
    before_mining = "stage = 'baseline' OR (stage, arm) = ('validate', 'reshaped')"
    [others] = sql(run, f"SELECT count(*) AS n FROM episodes WHERE {before_mining}")
    assert charged["value"] == others["n"] + arms["reshaped"]["n"]


def test_gepa_learns_for_the_tokens_of_reshaped_and_a_second_run_pays_nothing(run):
    tokens = {row["arm"]: row["value"] for row in sql(run, "FROM results WHERE metric = 'tokens' AND arm NOTNULL")}
    assert 1 <= tokens["gepa"] / tokens["reshaped"] < 1.1 and 1 <= tokens["gepa_wrapped"] / tokens["reshaped"] < 1.1
    assert sql(run, "SELECT content FROM skills WHERE arm = 'gepa'") == [{"content": "Open the left one."}]
    assert len(sql(run, "FROM results WHERE metric = 'success' AND versus ISNULL")) == 5
    calls = sql(run, "SELECT call_id FROM llm_calls ORDER BY ALL")
    again = call(run, "dvc", "repro", "--force")
    assert not any(rollouts_run(again).values()) and sql(run, "SELECT call_id FROM llm_calls ORDER BY ALL") == calls
