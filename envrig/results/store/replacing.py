"""Write a store under another name, and then put it in place of the old one."""

import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path

import duckdb

from envrig.results.store.origins import PRIVATE_SCHEMA
from envrig.results.store.query import FORMAT_VERSION, OFFLINE, require_our_format, store_error, stray_wal_error
from envrig.utils.errors import EnvrigError

logger = logging.getLogger(__name__)

_TABLE = re.compile(r"-- (.+)\nCREATE TABLE (\w+) \(\n((?:.+\n)+?)\);")
_COLUMN = re.compile(r"^ +(\w+) .*?-- (.+)$", re.MULTILINE)
_DISK_FULL = re.compile("No space left on device|File too large|Disk quota exceeded|not enough space on the disk")
_NEW_COLUMNS = """ALTER TABLE episodes ADD COLUMN IF NOT EXISTS instructions VARCHAR;
ALTER TABLE episodes ADD COLUMN IF NOT EXISTS feedback VARCHAR;
ALTER TABLE wrappers ADD COLUMN IF NOT EXISTS origin VARCHAR;
ALTER TABLE llm_calls ADD COLUMN IF NOT EXISTS arms VARCHAR[];
ALTER TABLE clusters ADD COLUMN IF NOT EXISTS shown_in VARCHAR[];
ALTER TABLE steps ADD COLUMN IF NOT EXISTS reasoning VARCHAR"""  # which a store of format 1 lacks
_USERS_OBJECTS = f"""FROM (
    SELECT schema_name, table_name AS name FROM duckdb_tables()
    UNION ALL SELECT schema_name, view_name FROM duckdb_views() WHERE NOT internal
    UNION ALL SELECT schema_name, function_name FROM duckdb_functions() WHERE NOT internal
    UNION ALL SELECT schema_name, sequence_name FROM duckdb_sequences()
    UNION ALL SELECT schema_name, type_name FROM duckdb_types() WHERE NOT internal
) WHERE schema_name <> '{PRIVATE_SCHEMA}' AND NOT (schema_name = 'main' AND list_contains(?, name))"""


def require_replaceable(path: Path) -> None:
    """Refuses a store of a newer format, and a file that is no store of ours. Cheap, and changes nothing."""
    if path.exists():
        with old_store(path):
            pass
    elif _wal(path).exists():
        raise stray_wal_error(path)


@contextmanager
def old_store(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Read-only. While a client holds the store for writing, this reads a copy."""
    with ExitStack() as stack:
        try:
            try:
                store = duckdb.connect(path, read_only=True, config=OFFLINE)
            except duckdb.Error as error:
                if not _is_locked(error):
                    raise
                copy = _copied(path, stack.enter_context(_scratch(path)))
                store = duckdb.connect(copy, read_only=True, config=OFFLINE)
            require_our_format(stack.enter_context(store), path)
        except duckdb.Error as error:
            raise store_error(error, path) from error
        yield store


@contextmanager
def replacing(path: Path, from_scratch: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """Replaces the store in one step, so that a reader who holds the old one is never in the way.

    Args:
        path: The store.
        from_scratch: Start with our tables empty. The user's own tables, views and macros stay either way.
    """
    require_replaceable(path)
    with _scratch(path) as scratch:
        partial = Path(scratch) / "envrig.duckdb"
        if not from_scratch or _has_users_objects(path):
            _copied(path, scratch)
        with duckdb.connect(partial, config=OFFLINE) as store:
            store.begin()
            if from_scratch:
                _create_tables(store)
            else:
                store.execute(_NEW_COLUMNS)
                _create_tables(store, keeping={name for (name,) in store.execute("SHOW TABLES").fetchall()})
            yield store
            store.commit()
            store.execute("CHECKPOINT")  # closing does it too, but in silence if it fails
        _warn_of_a_writer(path)
        _wal(path).unlink(missing_ok=True)  # its rows were read with the old store, and it would bar the new one
        partial.replace(path)


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    """DuckDB, Polars and Python each have their own exceptions for it, with the system's words in them."""
    try:
        yield
    except Exception as error:
        if not (cause := _DISK_FULL.search(str(error))):
            raise
        raise EnvrigError(
            f"cannot write {path}: {cause[0]}. The store is as it was. "
            "Free space on that disk for a second copy of it, and try again."
        ) from error


def _scratch(path: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=path.parent, prefix=".building-")


def _wal(path: Path) -> Path:
    """Holds what a client has written and not yet merged into the store."""
    return Path(f"{path}.wal")


def _copied(path: Path, folder: str) -> Path:
    copy = shutil.copyfile(path, Path(folder) / "envrig.duckdb")
    if _wal(path).exists():
        shutil.copyfile(_wal(path), _wal(copy))
    return copy


def _is_locked(error: duckdb.Error) -> bool:
    return isinstance(error, duckdb.ConnectionException) or "Could not set lock" in str(error)


def _warn_of_a_writer(path: Path) -> None:
    try:
        duckdb.connect(path, read_only=True, config=OFFLINE).close()
    except duckdb.Error as error:
        if _is_locked(error):
            logger.warning("a client has %s open, and what it writes from now on is lost. Have it connect again.", path)


def _has_users_objects(path: Path) -> bool:
    if not path.exists():
        return False
    with old_store(path) as store:
        our_tables = [table for _, table, _ in _TABLE.findall(_schema())]
        return bool(store.execute(_USERS_OBJECTS, [our_tables]).fetchall())


@cache
def _schema() -> str:
    return (files("envrig.results.store") / "schema.sql").read_text(encoding="utf-8")


def _create_tables(store: duckdb.DuckDBPyConnection, keeping: Collection[str] = ()) -> None:
    for about, table, columns in (each for each in _TABLE.findall(_schema()) if each[1] not in keeping):
        store.execute(f"CREATE OR REPLACE TABLE {table} ({columns})")
        store.execute(f"COMMENT ON TABLE {table} IS {duckdb.ConstantExpression(about)}")
        for column, comment in _COLUMN.findall(columns):
            store.execute(f'COMMENT ON COLUMN {table}."{column}" IS {duckdb.ConstantExpression(comment)}')
    if not keeping:
        store.execute("INSERT INTO store_format VALUES (?)", [FORMAT_VERSION])
