"""Build the DuckDB store from the stages' Parquet files."""

import glob
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

from envrig.results.store.imports import editing, with_imports
from envrig.results.store.loading import load
from envrig.results.store.results import UNFINISHED, add_results, stored_params
from envrig.utils.identity import digest


def build_store(
    path: Path,
    sources: Mapping[str, Sequence[Path]],
    run: Mapping[str, object],
    later_costs: Mapping[str, float],
    reviews: Sequence[tuple[str, str, str]] = (),
    promotions: Sequence[Mapping[str, object]] = (),
) -> None:
    """Build the store anew, with whatever was imported beside it.

    Args:
        path: Where the store goes.
        sources: The Parquet files of each kind.
        run: The row of `runs`, without its id.
        later_costs: By call, for those that were made before their price was given.
        reviews: Decisions, each with its note and its wrapper's id.
        promotions: The rows of that table.
    """
    with with_imports(path, from_scratch=True) as store:
        _insert(store, "runs", {**run, "run_id": digest(run)})
        load(store, sources)
        for review in reviews:
            store.execute("UPDATE wrappers SET review = ?, review_note = ? WHERE wrapper_id = ?", review)
        store.execute(
            """UPDATE llm_calls SET cost = later.cost
            FROM (SELECT unnest($1::VARCHAR[]) AS call_id, unnest($2::DOUBLE[]) AS cost) later
            WHERE llm_calls.call_id = later.call_id AND llm_calls.cost ISNULL""",
            [list(later_costs), list(later_costs.values())],
        )
        _sum_calls(store, sources.get("episodes", ()))
        if UNFINISHED not in stored_params(store):  # the quicker episodes of a stage would bend its rates
            add_results(store)
        _set_promotions(store, promotions)


def add_to_store(path: Path, sources: Mapping[str, Sequence[Path]]) -> None:
    """Episodes and calls that enter no result."""
    with editing(path) as store:
        load(store, sources)
        _sum_calls(store, sources.get("episodes", ()))


def replace_training(path: Path, name: str, sources: Mapping[str, Sequence[Path]]) -> None:
    """It needs no run before it, and so may be the first in its store."""
    with editing(path) if path.exists() else with_imports(path, from_scratch=True) as store:
        for table in sources:
            store.execute(f"DELETE FROM {table} WHERE name = ?", [name])
        load(store, sources)


def refresh_promotions(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with editing(path) as store:
        _set_promotions(store, rows)


def _set_promotions(store: duckdb.DuckDBPyConnection, rows: Sequence[Mapping[str, object]]) -> None:
    store.execute("DELETE FROM promotions")
    for row in rows:
        _insert(store, "promotions", row)


def _insert(store: duckdb.DuckDBPyConnection, table: str, row: Mapping[str, object]) -> None:
    values = [json.dumps(value) if isinstance(value, dict) else value for value in row.values()]
    store.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", values)


def _sum_calls(store: duckdb.DuckDBPyConnection, episodes: Sequence[Path]) -> None:
    """Of the episodes in these files. A user's or a judge's call may serve several, which only their records tell."""
    if not episodes:
        return
    has_shared = store.execute("FROM llm_calls WHERE role IN ('user', 'judge') LIMIT 1").fetchall()
    # As decimals, whose sum does not depend on the order of adding.
    store.execute(
        """UPDATE episodes SET cost = calls.cost, warnings = calls.warnings
        FROM (
            SELECT episode_id, sum(cost::DECIMAL(18, 9)) AS cost,
                string_agg(DISTINCT warning ORDER BY warning) AS warnings
            FROM (
                SELECT episode_id, cost, warning FROM llm_calls
                SEMI JOIN read_parquet($files, union_by_name = true) USING (episode_id)
                UNION ALL SELECT used.episode_id, cost, warning FROM llm_calls JOIN (
                    SELECT episode_id, unnest((record->'calls')::VARCHAR[]) AS call_id
                    FROM read_parquet($files, union_by_name = true) WHERE $has_shared
                ) used USING (call_id) WHERE role IN ('user', 'judge')
            ) GROUP BY ALL
        ) calls WHERE episodes.episode_id = calls.episode_id""",
        {"files": [glob.escape(str(file)) for file in episodes], "has_shared": bool(has_shared)},
    )
