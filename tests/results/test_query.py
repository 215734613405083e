import subprocess
import sys

import polars as pl
import pytest
from report_stores import new_store, score

from envrig import EnvrigError
from envrig.results.store.query import query_frame


@pytest.fixture
def path(tmp_path):
    with new_store(tmp_path / "s.duckdb") as store:
        score(store, {"none": 1, "reshaped": 3}, tasks=4)
    return tmp_path / "s.duckdb"


def test_a_frame_has_the_rows_in_order_and_sums_as_integers(path):
    frame = query_frame(path, "SELECT arm, count_if(outcome = 'success') AS n FROM episodes GROUP BY 1 ORDER BY 2 DESC")
    assert frame.rows() == [("reshaped", 3), ("none", 1)]
    assert frame.schema == {"arm": pl.String, "n": pl.Int64}


def test_a_frame_without_rows_keeps_its_types(path):
    assert query_frame(path, "SELECT title, embedding FROM skills").dtypes == [pl.String, pl.List(pl.Float32)]


def test_a_frame_takes_equal_names_intervals_and_other_stores(path, tmp_path):
    with new_store(tmp_path / "old.duckdb"):
        pass
    query = "SELECT 1 AS a, count(*) AS a, INTERVAL 1 DAY AS span FROM old.episodes"
    assert query_frame(path, query, {"old": tmp_path / "old.duckdb"}).to_dicts() == [
        {"a": 1, "a:2": 0, "span": "1 day"}
    ]


@pytest.mark.parametrize("query", ["DESCRIBE episodes", "EXPLAIN FROM episodes", "SET threads = 1; FROM episodes"])
def test_a_frame_may_come_from_any_statement_with_rows(path, query):
    assert len(query_frame(path, query))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (" ", "query is empty"),
        ("FROM nothing_here", "nothing_here"),
        ("DELETE FROM episodes", "read-only"),
        ("SELECT arm::INTEGER FROM episodes", "Could not convert"),
        ("SELECT if(n < 3000000, n, error('late')) FROM range(4000000) _(n)", "late"),
    ],
)
def test_a_bad_query_for_a_frame_is_explained(path, query, message):
    with pytest.raises(EnvrigError, match=message):
        query_frame(path, query)


def test_a_frame_needs_no_pyarrow(path):
    code = """import pathlib, sys; sys.modules["pyarrow"] = None
from envrig.results.store.query import query_frame
assert len(query_frame(pathlib.Path(sys.argv[1]), "FROM episodes")) == 8"""
    subprocess.run([sys.executable, "-c", code, path], check=True)
