import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_stores import insert, new_store, page_of, score, traced_store, words

from envrig import EnvrigError
from envrig.core.calls import SCRIPTED_MODEL
from envrig.results.report.cluster_map import push_apart
from envrig.results.report.page import export_report, write_report
from envrig.results.store.query import query_store
from envrig.results.store.results import add_results
from envrig.results.summary import print_summary, read_figures


def assert_links_resolve(page):
    ids = re.findall(r' id="([^"]*)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'href="#([^"]*)"', page)) <= set(ids)


def test_the_stage_writes_the_same_bytes_as_the_command(first_run, tmp_path):
    write_report(first_run[0] / "data" / "envrig.duckdb", tmp_path / "again.html")
    assert (tmp_path / "again.html").read_bytes() == (first_run[0] / "data" / "report.html").read_bytes()
    assert_links_resolve((tmp_path / "again.html").read_text())


def test_the_page_says_what_the_terminal_says_and_takes_its_rates_from_results(tmp_path, capsys):
    with new_store(tmp_path / "s.duckdb") as store:
        score(store, {"none": 15, "original": 2, "reshaped": 18})
        add_results(store)
        store.execute("UPDATE results SET value = 0.777 WHERE arm = 'none' AND metric = 'success'")
    print_summary(tmp_path / "s.duckdb")
    said = [line.removeprefix("test: ") for line in capsys.readouterr().out.splitlines() if line.endswith(".")]
    text = words(page_of(tmp_path / "s.duckdb"))
    assert "wins 90.0% with reshaped skills, 10.0% with the equal-cost control and 77.7% with no skills" in text
    assert len(said) == 8
    assert [line for line in said if line.lower() not in text.lower()] == []


def test_a_scripted_run_claims_no_gain(tmp_path):
    with new_store(tmp_path / "s.duckdb") as store:
        score(store, {"none": 0, "original": 2, "reshaped": 18})
        call = {"stage": "evaluate", "round": 1, "role": "agent", "tokens": 1200, "cost": 0.5}
        insert(store, "llm_calls", call | {"served_by": SCRIPTED_MODEL})
        add_results(store)
    text = words(page_of(tmp_path / "s.duckdb"))
    assert "measures no gain" in text
    assert "used 1,200 tokens, for $0.50" in text
    assert not re.search("the agent wins|points more|paired difference", text)


def test_behaviour_is_counted_from_the_agents_own_steps_in_graded_episodes(tmp_path):
    def steps(episode, errors, action="go"):
        return [{"episode_id": episode, "t": t, "action": action, "error": e} for t, e in enumerate(errors)]

    place = {"stage": "evaluate", "seed": 0, "round": 1, "split": "test", "arm": "none", "steps": 4}
    with new_store(tmp_path / "s.duckdb") as store:
        insert(
            store,
            "episodes",
            place | {"episode_id": "a", "task_id": "a", "outcome": "failure", "ending": "gave_up", "tokens": 100},
            place | {"episode_id": "b", "task_id": "b", "outcome": "success", "ending": "done", "tokens": 300},
            place | {"episode_id": "c", "task_id": "c", "outcome": "error", "tokens": 9000},
        )
        staged = {"episode_id": "b", "t": -1, "error": "no"}
        insert(store, "steps", *steps("a", ["no", "no", None, "no"]), staged, *steps("b", [None]), *steps("c", ["no"]))
        add_results(store)
    found = {key[3]: (each.value, each.tasks) for key, each in read_figures(tmp_path / "s.duckdb").items()}
    assert found["valid_actions"] == (0.625, 2)
    assert found["recovery"] == (0.5, 1)
    assert found["gave_up"] == (0.5, 2)
    assert found["episode_tokens"] == (200, 2)
    assert "none62.550.050.04.0200.01" in words(page_of(tmp_path / "s.duckdb")).replace(" ", "")


def test_arms_and_rounds_come_from_the_data(tmp_path):
    with new_store(tmp_path / "s.duckdb") as store:
        score(store, {"none": 2, "reshaped": 10})
        score(store, {"none": 2, "reshaped": 16, "random_recall": 4}, round=2)
        clusters = [("loops", 1, 9), ("loops", 2, 3), ("quits", 2, 4)]
        rows = [{"cluster_id": f"{n}{r}", "name": n, "seed": 0, "round": r, "size": size} for n, r, size in clusters]
        insert(store, "clusters", *rows)
        add_results(store)
    page = page_of(tmp_path / "s.duckdb")
    assert words(page).startswith("Result of round 2 On test, the agent wins 80.0% with reshaped skills")
    assert "reshaped - random_recall" in words(page)
    assert 'aria-label="Success by round on test"' in page
    assert "loops93quits04" in words(page).replace(" ", "")
    assert_links_resolve(page)


def test_a_wrapper_is_set_against_the_baseline_of_its_own_arm(tmp_path):
    place = {"seed": 0, "round": 2, "task_id": "t"}
    with new_store(tmp_path / "s.duckdb") as store:
        for arm, outcome in (("reshaped", "failure"), ("original", "success")):
            insert(store, "episodes", place | {"episode_id": arm, "stage": "baseline", "arm": arm, "outcome": outcome})
        insert(store, "wrappers", place | {"wrapper_id": "w", "arm": "reshaped", "weakness": "skips `<b>`"})
    page = page_of(tmp_path / "s.duckdb")
    assert "won 0 of 1 (0%) unwrapped" in words(page)
    assert "skips <code>&lt;b&gt;</code>" in page


def test_cheating_and_reviews_are_counted(tmp_path):
    text = words(page_of(traced_store(tmp_path / "s.duckdb", "plain")))
    assert "Refused for cheating: 1. In review: 0 approved, 1 rejected." in text
    assert re.search(r"won 0 of 1 \(0%\) unwrapped.*won 1 of 1 \(100%\) wrapped", text)


def test_a_large_store_of_logs_leads_with_its_diagnosis_and_holds_a_stated_sample(tmp_path):
    with new_store(tmp_path / "s.duckdb") as store:
        store.execute(
            """INSERT INTO episodes (episode_id, stage, task_id, outcome, steps)
            SELECT 'e' || n, 'import', 't' || n, if(n % 4 = 0, 'success', 'failure'), 40 FROM range(1000) _(n);
            INSERT INTO steps (episode_id, t, action, observation)
            SELECT episode_id, t, 'step ' || t, repeat('<é>', 200) FROM episodes, range(40) _(t)"""
        )
        cluster = {"cluster_id": "c1", "name": "pays $5 or $6", "size": 1, "examples": ["e999"]}
        insert(store, "clusters", cluster | {"share_of_losses": 0.6, "share_of_wins": 0.1})
        insert(store, "failures", {"episode_id": "e999", "cluster_id": "c1", "rank": 1, "cited": [20]})
        insert(
            store, "wrappers", {"wrapper_id": "g", "cluster_id": "c1", "weakness": "asks first", "status": "untried"}
        )
        replay = {"losses": 750, "losses_caught": 300, "wins": 250, "wins_disturbed": 5}
        insert(store, "guards", {"wrapper_id": "g", "cluster_id": "c1"} | replay)
    page = page_of(tmp_path / "s.duckdb")
    text = words(page)
    assert text.startswith("Diagnosis The top flaw, “pays $5 or $6”, shows in 60% of the losses and 10% of the wins:")
    assert "6.0 times as often" in text
    assert ">1. pays $5 or $6</text>" in page
    assert "asks first 300 of 750 (40%)5 of 250 (2%)" in text
    assert "holds 300 of 1,000 episodes: the 1 that it links to, and 299 others drawn at random with seed 0" in text
    assert re.search(r"steps left out\s*cited\s*step 20", text)
    assert len(page.encode()) < 4_500_000
    assert_links_resolve(page)


def test_a_lesson_from_a_failure_traces_to_that_failures_own_cluster(tmp_path):
    with new_store(tmp_path / "s.duckdb") as store:
        for key in ("a", "b"):
            insert(store, "episodes", {"episode_id": key, "stage": "import", "task_id": "same", "outcome": "failure"})
            insert(store, "failures", {"episode_id": key, "cluster_id": key, "rank": 1})
            insert(store, "clusters", {"cluster_id": key, "name": key, "size": 1, "examples": [key]})
        insert(store, "skills", {"skill_id": "s", "title": "Check", "support": 1})
        insert(store, "episode_skills", {"episode_id": "b", "skill_id": "s", "relation": "source"})
    [trace] = re.findall(r'<ol class="trace">.*?</ol>', page_of(tmp_path / "s.duckdb"), re.DOTALL)
    assert re.findall(r'href="#([^"]*)"', trace) == ["episode-b", "cluster-b"]


def test_an_empty_store_gets_a_page_and_is_never_overwritten(tmp_path):
    with new_store(tmp_path / "s.duckdb"):
        pass
    assert "holds no results and no logs" in words(page_of(tmp_path / "s.duckdb"))
    with pytest.raises(EnvrigError, match="would overwrite the store"):
        export_report(tmp_path / "s.duckdb", tmp_path / "s.duckdb")
    assert query_store(tmp_path / "s.duckdb", "FROM episodes").rows == []


@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(-2, 2), st.floats(0.2, 1)), min_size=1, max_size=40))
def test_no_disc_on_the_map_covers_another(discs):
    radii = np.array(discs)[:, 2]
    centres = push_apart(np.array(discs)[:, :2], radii)
    gaps = np.linalg.norm(centres[:, None] - centres[None], axis=2) - radii[:, None] - radii[None]
    assert (gaps[np.triu_indices(len(discs), 1)] > 0).all()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_split_on_which_every_episode_broke_shows_no_rate(tmp_path):
    with new_store(tmp_path / "s.duckdb") as store:
        score(store, {"none": 1, "reshaped": 2}, tasks=3)
        store.execute("UPDATE episodes SET outcome = 'error', error = 'The provider was down.'")
        add_results(store)
    text = words(page_of(tmp_path / "s.duckdb"))
    assert "No episode on test was graded." in text
    assert "6 episodes broke" in text
