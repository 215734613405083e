from importlib.resources import files

import duckdb
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envrig import EnvrigError
from envrig.method.rows import TaskRow
from envrig.results.store.query import query_store
from envrig.results.store.results import add_results
from envrig.results.summary import print_summary, read_figures
from envrig.utils.parquet import read_rows, write_rows


def store_of(path, outcome, tasks=20, seeds=1):
    """A store in which `outcome(arm, task, seed)` decides each evaluation episode."""
    with duckdb.connect(path) as store:
        store.execute((files("envrig.results.store") / "schema.sql").read_text())
        store.execute("INSERT INTO store_format VALUES (1)")
        store.execute(
            "INSERT INTO mining (seed, round, arm, rollouts, replays) "
            "VALUES (0, 1, 'original', 0, 0), (0, 1, 'reshaped', 0, 0)"
        )
        store.execute("INSERT INTO episodes (stage, seed, round, outcome) VALUES ('baseline', 0, 1, 'failure')")
        store.executemany(
            "INSERT INTO episodes (stage, round, split, steps, seed, arm, task_id, outcome) "
            "VALUES ('evaluate', 1, 'test', 5, ?, ?, ?, ?)",
            [
                (seed, arm, str(task), outcome(arm, task, seed))
                for seed in range(seeds)
                for arm in ("none", "original", "reshaped")
                for task in range(tasks)
            ],
        )
        add_results(store)
    return path


def winning(**wins):
    return lambda arm, task, seed: "success" if task < wins[arm] else "failure"


def test_more_seeds_that_agree_leave_the_noise_of_the_tasks(tmp_path):
    outcome, key = winning(none=2, original=8, reshaped=11), ("test", "reshaped", "original", "success")
    one, five = (read_figures(store_of(tmp_path / f"{n}.duckdb", outcome, seeds=n))[key] for n in (1, 5))
    assert five.low < one.low < one.high < five.high
    assert (five.value, five.tasks) == (pytest.approx(0.15), 20)


def test_seeds_that_disagree_leave_a_large_mean_gain_within_noise(tmp_path):
    control = [30, 30, 4]

    def outcome(arm, task, seed):
        return "success" if task < {"none": 0, "original": control[seed], "reshaped": 30}[arm] else "failure"

    gain = read_figures(store_of(tmp_path / "s.duckdb", outcome, 30, 3))["test", "reshaped", "original", "success"]
    assert gain.value > 0.25 and gain.within_noise


@pytest.mark.parametrize(("seeds", "said"), [(1, "points more in this run"), (5, "points more, over 5 seeds")])
def test_only_several_seeds_speak_of_the_method(tmp_path, capsys, seeds, said):
    print_summary(store_of(tmp_path / "s.duckdb", winning(none=2, original=2, reshaped=18), seeds=seeds))
    report = capsys.readouterr().out
    assert said in report
    assert ("only of the very banks" in report) == (seeds == 1)


def test_the_report_says_plainly_what_is_noise(tmp_path, capsys):
    print_summary(store_of(tmp_path / "s.duckdb", winning(none=2, original=17, reshaped=18)))
    report = capsys.readouterr().out
    assert "against no skills, reshaped wins 80.0 points more" in report
    assert "against the equal-cost control, the difference in success is within noise" in report


def test_the_report_declines_on_few_tasks_and_warns_of_a_harmful_bank(tmp_path, capsys):
    print_summary(store_of(tmp_path / "few.duckdb", winning(none=0, original=0, reshaped=3), tasks=3))
    assert "too few to tell" in capsys.readouterr().out
    print_summary(store_of(tmp_path / "harm.duckdb", winning(none=15, original=2, reshaped=18)))
    assert "the original skills do worse than none" in capsys.readouterr().out


def test_errors_are_shown_and_enter_neither_rates_nor_pairs(tmp_path, capsys):
    path = store_of(
        tmp_path / "s.duckdb", lambda arm, task, _: "error" if arm == "reshaped" and task < 5 else "success"
    )
    figures = read_figures(path)
    assert figures["test", "reshaped", None, "success"].value == 1
    assert figures["test", "reshaped", "none", "success"].tasks == 15
    print_summary(path)
    assert "5 (75.0% of all won)" in capsys.readouterr().out


@given(st.lists(st.text(), unique=True, max_size=5))
def test_rows_come_back_whole_and_their_order_does_not_change_the_file(tmp_path_factory, texts):
    one, other = (tmp_path_factory.getbasetemp() / name for name in ("one.parquet", "other.parquet"))
    rows = [TaskRow(text, "train", "training", text, "") for text in texts]
    write_rows(one, TaskRow, rows)
    write_rows(other, TaskRow, reversed(rows))
    assert set(read_rows(one, TaskRow)) == set(rows)
    assert one.read_bytes() == other.read_bytes()


def test_files_from_a_newer_envrig_are_refused(tmp_path):
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "new.parquet", metadata={"envrig_format": "99"})
    with pytest.raises(EnvrigError, match="newer envrig"):
        read_rows(tmp_path / "new.parquet", TaskRow)
    with duckdb.connect(tmp_path / "new.duckdb") as store:
        store.execute("CREATE TABLE store_format AS SELECT 99 AS version")
    with pytest.raises(EnvrigError, match="newer envrig"):
        query_store(tmp_path / "new.duckdb", "SELECT 1")
