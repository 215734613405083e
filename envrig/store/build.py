"""Build the DuckDB store from the stages' Parquet files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import duckdb

from envrig.identity import digest
from envrig.running.budget import Price
from envrig.store.imports import editing, rebuilding
from envrig.store.loading import load
from envrig.store.results import add_results


def build_store(
    path: Path,
    sources: Mapping[str, Sequence[Path]],
    run: Mapping[str, object],
    prices: Mapping[str, Price],
    reviews: Sequence[tuple[str, str, str]] = (),
    promotions: Sequence[Mapping[str, object]] = (),
) -> None:
    """Build the store anew, with whatever was imported beside it.

    Args:
        path: Where the store goes.
        sources: The Parquet files of each kind.
        run: The row of `runs`, without its id.
        prices: By model, where the user gave them.
        reviews: Decisions, each with its note and its wrapper's id.
        promotions: The rows of that table.
    """
    with rebuilding(path) as store:
        row = {**run, "run_id": digest(run), "params": json.dumps(run["params"])}
        store.execute(f"INSERT INTO runs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])
        load(store, sources)
        for review in reviews:
            store.execute("UPDATE wrappers SET review = ?, review_note = ? WHERE wrapper_id = ?", review)
        _add_costs(store, prices)
        add_results(store)
        _set_promotions(store, promotions)


def refresh_promotions(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with editing(path) as store:
        _set_promotions(store, rows)


def _set_promotions(store: duckdb.DuckDBPyConnection, rows: Sequence[Mapping[str, object]]) -> None:
    store.execute("DELETE FROM promotions")
    for row in rows:
        values = [json.dumps(value) if isinstance(value, dict) else value for value in row.values()]
        store.execute(f"INSERT INTO promotions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", values)


def _add_costs(store: duckdb.DuckDBPyConnection, prices: Mapping[str, Price]) -> None:
    for model, price in prices.items():
        store.execute(
            """UPDATE llm_calls SET cost = ((prompt_tokens - cached_tokens) * $input + cached_tokens * $cached
                + completion_tokens * $output) / 1e6 WHERE model = $model""",
            asdict(price) | {"model": model},
        )
    # As decimals, whose sum does not depend on the order of adding.
    store.execute(
        """UPDATE episodes SET cost = calls.cost, warnings = calls.warnings
        FROM (
            SELECT episode_id, sum(cost::DECIMAL(18, 9)) AS cost,
                string_agg(DISTINCT warning ORDER BY warning) AS warnings
            FROM llm_calls GROUP BY ALL
        ) calls WHERE episodes.episode_id = calls.episode_id"""
    )
