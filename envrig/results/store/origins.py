"""Where each imported episode and its verdict came from, so that a later import can see what is new."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import duckdb

from envrig.core import Outcome
from envrig.utils.parquet import scan

PRIVATE_SCHEMA = "envrig_private"
_TABLE = f"{PRIVATE_SCHEMA}.origins"


@dataclass(frozen=True, slots=True)
class VerdictRow:
    """Takes the place of the verdict that the episode was first imported with."""

    FILE: ClassVar = "verdicts"

    episode_id: str
    outcome: Outcome
    score: float | None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class OriginRow:
    """An episode that has no such row belongs to the first log that shows it.

    Attributes:
        content: The digest of what was said.
        stamp: A digest of the ids and times in its record. Empty if it has none, and None if that is not known.
        log: Shared by the episodes of one file, however that is renamed, copied or added to.
        place: A digest of the path that this file first had.
        position: Its number in that file.
        logged: The outcome that a log gave last.
        overruled: Whether its verdict is from a file of verdicts. None if it may be.
        dispute: The outcomes of its copies, if the last import met some that disagree.
        superseded: It was a conversation under way, and another episode holds more of it. It is in no table.
        revision: Grows with each change, and so tells whether a store or its folder is ahead.
    """

    FILE: ClassVar = "origins"

    episode_id: str
    content: str | None = None
    stamp: str | None = None
    log: str | None = None
    place: str | None = None
    position: int = 0
    logged: Outcome | None = None
    overruled: bool | None = False
    dispute: str = ""
    superseded: bool = False
    revision: int = 0


def stored_origins(store: duckdb.DuckDBPyConnection) -> list[OriginRow]:
    try:
        return [OriginRow(*row) for row in store.execute(f"FROM {_TABLE}").fetchall()]
    except duckdb.CatalogException:
        return []


def load_origins(store: duckdb.DuckDBPyConnection, file: Path | None) -> None:
    """Also takes out the episodes that are superseded."""
    store.execute(f"DROP TABLE IF EXISTS {_TABLE}")
    if file:
        scan(file)  # which refuses a newer format
        store.execute(f"CREATE SCHEMA IF NOT EXISTS {PRIVATE_SCHEMA}")
        store.execute(f"CREATE TABLE {_TABLE} AS FROM read_parquet(?)", [glob.escape(str(file))])
        store.execute(f"COMMENT ON TABLE {_TABLE} IS 'How envrig import knows its logs again. Not for queries.'")
        for table in ("steps", "episodes"):
            store.execute(f"DELETE FROM {table} WHERE episode_id IN (SELECT episode_id FROM {_TABLE} WHERE superseded)")
