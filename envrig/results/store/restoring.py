"""Give the folder of imports what only the store has, as after a copy of the store alone or a `dvc pull`."""

import tempfile
from collections.abc import Collection, Iterable
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import polars as pl
from pydantic import TypeAdapter

from envrig.method.rows import ClusterRow, FailureRow, GuardRow, SkillRow, WrapperRow
from envrig.results.store.diagnosis import BASIS, DIAGNOSIS, basis_of
from envrig.results.store.origins import OriginRow, VerdictRow, stored_origins
from envrig.utils.identity import digest
from envrig.utils.parquet import FORMAT_VERSION, read_rows, scan, write_rows
from envrig.utils.textfiles import write_whole

_Kept = TypeVar("_Kept", SkillRow, WrapperRow, VerdictRow, OriginRow)
_Row = TypeVar("_Row")

# These undo the statements in loading.py.
_OF_EPISODES = {
    "steps": """SELECT * REPLACE (
        arguments::VARCHAR AS arguments, to_json(hidden_commands)::VARCHAR AS hidden_commands,
        to_json(added_commands)::VARCHAR AS added_commands
    ) FROM steps""",
    "episodes": """SELECT * REPLACE (to_json(parts)::VARCHAR AS parts, details::VARCHAR AS details),
        false AS retry, '[]' AS skill_ids, '' AS key, json_object('task_id', task_id, 'goal', '')::VARCHAR AS record
    FROM episodes""",
}
_SKILLS = """SELECT skill_id, seed, round, arm, embedding, {
    title: title, "when": when_to_use, content: content, kind: kind, data: data, support: support,
    sources: ARRAY(
        SELECT episode_id FROM episode_skills e WHERE e.skill_id = s.skill_id AND relation = 'source' ORDER BY ALL
    )
} AS skill FROM skills s WHERE seed IS NULL"""
_WRAPPERS = "FROM wrappers WHERE seed IS NULL AND wrapper_id {} (SELECT wrapper_id FROM guards)"
_CLUSTERS = "FROM clusters WHERE seed IS NULL"
_FAILED = f"FROM failures LEFT JOIN episodes USING (episode_id) WHERE cluster_id IN (SELECT cluster_id {_CLUSTERS})"
_FAILURES = f"SELECT failures.*, coalesce(task_id, '') AS task_id {_FAILED}"


def kept_rows(folder: Path, kind: type[_Kept]) -> dict[str, _Kept]:
    path = folder / f"{kind.FILE}.parquet"
    return _by_id(kind, read_rows(path, kind) if path.exists() else ())


def kept_columns(folder: Path, name: str, *columns: str) -> Iterable[tuple[Any, ...]]:
    """Of all the folder's files of episodes, or of steps."""
    frames = [scan(path).select(columns).unique() for path in folder.rglob(f"{name}.parquet")]
    return pl.concat(frames).collect().iter_rows() if frames else ()


def logged_verdicts(folder: Path) -> dict[str, VerdictRow]:
    """The verdict that each episode came into the folder with."""
    rows = kept_columns(folder, "episodes", "episode_id", "outcome", "score", "error")
    return {row[0]: VerdictRow(*row) for row in rows}


def restore(store: duckdb.DuckDBPyConnection, folder: Path) -> None:
    """Each file is written whole, and a restore that was cut short goes on at the next call."""
    imported = store.execute("SELECT episode_id, outcome, score, error FROM episodes WHERE stage = 'import'")
    stored = {row[0]: VerdictRow(*row) for row in imported.fetchall()}
    _restore_verdicts(store, folder, stored)
    for name, query in _OF_EPISODES.items():
        if missing := stored.keys() - {key for (key,) in kept_columns(folder, name, "episode_id")}:
            _copy_out(store, query, missing, folder / "episodes", name)
    skills = _rows(store, SkillRow, _SKILLS)
    diagnosed = [row for row in skills if row.skill_id == digest("diagnosis", row.skill.fingerprint)]
    _add_missing(folder, SkillRow, [row for row in skills if row not in diagnosed])
    _add_missing(folder, WrapperRow, _rows(store, WrapperRow, _WRAPPERS.format("NOT IN")))
    _restore_diagnosis(store, folder / DIAGNOSIS, diagnosed)


def _restore_verdicts(store: duckdb.DuckDBPyConnection, folder: Path, stored: dict[str, VerdictRow]) -> None:
    first, later, origins = logged_verdicts(folder), kept_rows(folder, VerdictRow), kept_rows(folder, OriginRow)
    ahead = {
        row.episode_id: row
        for row in stored_origins(store)
        if row.episode_id not in origins or row.revision > origins[row.episode_id].revision
    }
    changed = {
        key: row
        for key, row in stored.items()
        if row != later.get(key, first.get(key, row)) and (key in ahead or key not in later)
    }
    for key in stored.keys() - first.keys() - origins.keys():
        ahead.setdefault(key, OriginRow(key, overruled=None))
    if changed:
        write_rows(folder / f"{VerdictRow.FILE}.parquet", VerdictRow, (later | changed).values())
    if ahead:
        write_rows(folder / f"{OriginRow.FILE}.parquet", OriginRow, (origins | ahead).values())


def _copy_out(store: duckdb.DuckDBPyConnection, query: str, ids: Collection[str], folder: Path, name: str) -> None:
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent.resolve().parent, prefix=".importing-") as scratch:
        (batch := Path(scratch) / "batch").mkdir()
        [(count,)] = store.execute(
            f"""COPY ({query} WHERE episode_id IN (SELECT unnest(?::JSON::VARCHAR[])))
            TO {duckdb.ConstantExpression(str(batch / f"{name}.parquet"))}
            (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 10000,
            KV_METADATA {{envrig_format: {FORMAT_VERSION}}})""",
            [TypeAdapter(list[str]).dump_json(list(ids)).decode()],
        ).fetchall()
        if count:  # an episode may have no steps
            (target := folder / digest("restored", sorted(ids))).mkdir(exist_ok=True)
            (batch / f"{name}.parquet").replace(target / f"{name}.parquet")


def _restore_diagnosis(store: duckdb.DuckDBPyConnection, folder: Path, skills: list[SkillRow]) -> None:
    clusters = _rows(store, ClusterRow, _CLUSTERS)
    if not (clusters or skills):
        return
    # A diagnosis that kept no basis is taken to rest on its store, unless that contradicts it.
    contradicted = store.execute(f"{_FAILED} AND outcome IS DISTINCT FROM 'failure' LIMIT 1").fetchall()
    basis = "" if contradicted else basis_of(store)
    kinds: dict[Any, str] = {ClusterRow: _CLUSTERS, FailureRow: _FAILURES, GuardRow: "FROM guards"}
    kinds[WrapperRow] = _WRAPPERS.format("IN")
    if not all((folder / f"{kind.FILE}.parquet").exists() for kind in (*kinds, SkillRow)):
        for kind, query in kinds.items():
            write_rows(folder / f"{kind.FILE}.parquet", kind, _rows(store, kind, query))
        write_rows(folder / f"{SkillRow.FILE}.parquet", SkillRow, skills)
    elif (folder / BASIS).exists():
        return
    write_whole(folder / BASIS, basis)


def _rows(store: duckdb.DuckDBPyConnection, kind: type[_Row], query: str) -> list[_Row]:
    adapter = TypeAdapter(kind)
    return [adapter.validate_json(row) for (row,) in store.execute(f"SELECT to_json(t) FROM ({query}) t").fetchall()]


def _add_missing(folder: Path, kind: type[_Kept], rows: Iterable[_Kept]) -> None:
    kept = kept_rows(folder, kind)
    if len(joined := _by_id(kind, rows) | kept) > len(kept):
        write_rows(folder / f"{kind.FILE}.parquet", kind, joined.values())


def _by_id(kind: type[_Kept], rows: Iterable[_Kept]) -> dict[str, _Kept]:
    key = attrgetter({SkillRow.FILE: "skill_id", WrapperRow.FILE: "wrapper_id"}.get(kind.FILE, "episode_id"))
    return {key(row): row for row in rows}
