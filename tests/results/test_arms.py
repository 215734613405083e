"""The results follow the fields of each arm, whatever its name."""

import json

import polars as pl
import pytest
from report_stores import insert, new_store, page_of, score, words

from envrig.params.arms import arms_with
from envrig.results.exports import stored_wrappers, write_wrappers
from envrig.results.report.plots import save_curves
from envrig.results.store.query import query_store
from envrig.results.store.results import add_results
from envrig.results.summary import print_summary, read_figures, scored_arms

WINS = {"none": 15, "original": 16, "reshaped": 18}
OTHER_AGENT = {"name": "other", "agent": {"kind": "llm"}}


def store_with(folder, extra_arms, *rounds, seeds=1):
    """Each of `rounds` has the wins of the arms that were played in it."""
    arms = arms_with(extra_arms)
    with new_store(path := folder / "s.duckdb") as store:
        insert(store, "runs", {"params": json.dumps({"extra_arms": extra_arms})})
        for number, wins in enumerate(rounds, start=1):
            score(store, wins, number)
        store.execute("DELETE FROM mining WHERE NOT list_contains(?, arm)", [[a for a in arms if arms[a].mines]])
        store.execute("INSERT INTO episodes SELECT e.* REPLACE (n AS seed) FROM episodes e, range(1, ?) _(n)", [seeds])
        insert(store, "episodes", {"episode_id": "b", "stage": "baseline", "seed": 0, "round": 1, "outcome": "failure"})
        add_results(store)
    return path


def test_an_arm_without_a_bank_stands_in_every_round(tmp_path):
    path = store_with(tmp_path, [OTHER_AGENT], WINS | {"other": 5}, {"original": 16, "reshaped": 20})
    query = "SELECT round, value FROM results WHERE arm = 'other' AND metric = 'success' AND versus IS NULL ORDER BY 1"
    assert query_store(path, query).rows == [(1, 0.25), (2, 0.25)]
    assert read_figures(path)["test", "reshaped", "other", "success"].value == 0.75


def test_a_second_agent_with_skills_is_compared_with_the_same_agent_without(tmp_path):
    third = {"name": "third", "agent": {"kind": "llm", "llm": {"model": "l"}}}
    extra = [OTHER_AGENT, third, OTHER_AGENT | {"name": "skilled", "skills_from": "reshaped"}]
    figures = read_figures(store_with(tmp_path, extra, WINS | {"other": 5, "third": 5, "skilled": 15}))
    assert figures["test", "skilled", "other", "success"].value == 0.5
    assert ("test", "skilled", "third", "success") not in figures


@pytest.mark.parametrize("seeds", [1, 3])
def test_seeds_widen_only_the_intervals_of_arms_with_a_bank(tmp_path, seeds):
    extra = [OTHER_AGENT, {"name": "banked", "skills_from": "reshaped"}]
    figures = read_figures(store_with(tmp_path, extra, WINS | {"other": 10, "banked": 10}, seeds=seeds))
    for versus in (None, "none"):
        untrained, trained = (figures["test", arm, versus, "success"] for arm in ("other", "banked"))
        assert (trained.low < untrained.low) == (seeds > 1)


def test_arms_come_in_the_order_of_the_params(tmp_path):
    extra = [{"name": "zebra", "episodes": "baseline"}, "baseline_only", OTHER_AGENT]
    figures = read_figures(store_with(tmp_path, extra, WINS | {"other": 1, "zebra": 1, "baseline_only": 1}))
    order = [arm for _, arm in scored_arms(figures)]
    assert order == ["none", "zebra", "baseline_only", "other", "original", "reshaped"]


def test_an_arm_with_anothers_skills_has_spent_as_much(tmp_path):
    figures = read_figures(store_with(tmp_path, [{"name": "mine", "skills_from": "original"}], WINS | {"mine": 9}))
    assert figures[None, "mine", None, "rollouts"] == figures[None, "original", None, "rollouts"]
    assert figures[None, "mine", None, "rollouts"].value == 1


@pytest.mark.parametrize("skills_from", [None, "reshaped"])
def test_an_arm_with_its_own_agent_is_compared_as_an_agent(tmp_path, capsys, skills_from):
    extra = [OTHER_AGENT | {"skills_from": skills_from}, {"name": "weak", "episodes": "baseline"}]
    print_summary(path := store_with(tmp_path, extra, WINS | {"other": 2, "weak": 2}))
    for text in (capsys.readouterr().out, words(page_of(path))):
        assert "between other and none compares two agents: other wins 65.0 points less in this run" in text
        assert "the weak skills do worse than none" in text
        assert "other skills" not in text


def test_the_note_on_generated_tasks_follows_the_episodes(tmp_path, capsys):
    print_summary(store_with(tmp_path, [{"name": "fresh", "episodes": "generated"}], WINS | {"fresh": 16}))
    assert "fresh plays new tasks from the bridge's own generator" in capsys.readouterr().out


def test_a_description_is_shown_as_text(tmp_path):
    extra = [OTHER_AGENT | {"description": "is <script>alert(1)</script> & more."}]
    page = page_of(store_with(tmp_path, extra, WINS | {"other": 2}))
    assert "<b>other</b> is &lt;script&gt;alert(1)&lt;/script&gt; &amp; more. " in page
    assert "none has no skills." in words(page)


def test_an_arms_masked_settings_do_not_stop_the_report(tmp_path):
    with new_store(tmp_path / "s.duckdb") as store:
        masked = {"name": "other", "agent": {"llm": {"key_variable": "[masked]"}}, "miner": None}
        insert(store, "runs", {"params": json.dumps({"extra_arms": [masked]})})
        score(store, WINS | {"other": 2})
        add_results(store)
    assert read_figures(tmp_path / "s.duckdb").arms["other"].agent


def test_only_the_wrappers_of_reshaped_and_of_no_arm_leave_the_store(tmp_path):
    layers = json.dumps([{"kind": "stage", "actions": [{"name": "look"}]}])
    wrapper = {"task_id": "t", "weakness": "", "expected": "", "layers": layers, "status": "accepted"}
    with new_store(path := tmp_path / "s.duckdb") as store:
        arms = ("reshaped", "undiagnosed", "mine", None)
        insert(store, "wrappers", *(wrapper | {"wrapper_id": arm or "imported", "arm": arm} for arm in arms))
    assert sorted(stored_wrappers(path, ["accepted"], {})) == ["imported", "reshaped"]
    assert write_wrappers(path, tmp_path / "out", {}) == 2


def test_a_curve_of_an_arm_without_a_bank_is_a_level(tmp_path):
    points = pl.DataFrame([{"split": "test", "arm": "other", "tasks": 5, "success": 0.5, "low": 0.4, "high": 0.6}])
    for arm, level in ((OTHER_AGENT, True), ({"name": "other", "episodes": "baseline"}, False)):
        save_curves(points, {"tasks": "tasks"}, tmp_path / "curves.svg", arms=arms_with([arm]))
        assert ("stroke-dasharray" in (tmp_path / "curves.svg").read_text()) == level
