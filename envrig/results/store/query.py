"""Read a store."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb

from envrig.utils.errors import EnvrigError

if TYPE_CHECKING:
    import polars as pl

FORMAT_VERSION = 1
OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}

Row = dict[str, Any]


class Answer(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


@contextmanager
def open_store(path: Path | None, others: Mapping[str, Path] | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """A read-only connection, with each of `others` attached under its name. Without a path, there are only those."""
    if path and not path.is_file():
        raise EnvrigError(f"there is no store at {path}. `envrig run` makes one; or name one with --store.")
    try:
        with duckdb.connect(path or ":memory:", read_only=bool(path), config=OFFLINE) as store:
            if path:
                require_our_format(store, path)
            for name, other in (others or {}).items():
                alias = name.replace('"', '""')
                store.execute(f'ATTACH {duckdb.ConstantExpression(str(other))} AS "{alias}" (READ_ONLY)')
                require_our_format(store, other, f'"{alias}".main.store_format')
            yield store
    except duckdb.Error as error:
        raise (store_error(error, path) if path else EnvrigError(str(error))) from error


def require_our_format(store: duckdb.DuckDBPyConnection, path: Path, table: str = "store_format") -> None:
    try:
        [(version,)] = store.execute(f"SELECT max(version) FROM {table}").fetchall()
    except (duckdb.CatalogException, duckdb.BinderException):
        version = None
    if not isinstance(version, int):
        raise _not_a_store_error(path)
    if version > FORMAT_VERSION:
        raise EnvrigError(f"the store {path} has format {version}, from a newer envrig. Upgrade envrig.")


def store_error(error: duckdb.Error, path: Path) -> EnvrigError:
    if "WAL does not match" in str(error):
        return stray_wal_error(path)
    if "not a valid DuckDB database" in str(error) or "Cannot launch in-memory" in str(error):
        return _not_a_store_error(path)
    return EnvrigError(f"{path}: {error}")


def stray_wal_error(path: Path) -> EnvrigError:
    return EnvrigError(
        f"{path}.wal holds what a DuckDB client wrote to an earlier store. Close the client, and move that file away."
    )


def _not_a_store_error(path: Path) -> EnvrigError:
    return EnvrigError(f"{path} is no store of envrig's, or is damaged. Move it away, or name another with --store.")


def last_round_in(path: Path) -> int:
    """0 where no run has finished."""
    return int(query_store(path, "SELECT coalesce(max(round), 0) FROM results").rows[0][0]) if path.is_file() else 0


def query_store(path: Path | None, query: str, others: Mapping[str, Path] | None = None) -> Answer:
    with open_store(path, others) as store:
        _require_statement(store, query)
        cursor = store.execute(query)
        return Answer([column[0] for column in cursor.description], cursor.fetchall())


def query_frame(path: Path, query: str, others: Mapping[str, Path] | None = None) -> "pl.DataFrame":
    """As `query_store`, in a Polars frame. Columns keep their types, even where there are no rows."""
    import polars as pl  # slow to import, and `envrig sql` does without it

    with open_store(path, others) as store:
        _require_statement(store, query)
        if (answer := store.sql(query)) is None:  # a statement without rows
            return pl.DataFrame()
        # Polars would read a sum of integers as a decimal, and cannot read an interval.
        casts = {"HUGEINT": "::BIGINT", "INTERVAL": "::VARCHAR"}
        columns = [f"#{at}{casts.get(str(kind), '')} AS c{at}" for at, kind in enumerate(answer.types, start=1)]
        try:  # by Arrow's C interface, since DuckDB's own `pl()` needs pyarrow
            return pl.DataFrame(answer.select(", ".join(columns)), schema=unique_names(answer.columns))
        except pl.exceptions.ComputeError as error:  # rows are streamed, so a query may fail only here
            raise EnvrigError(f"{path}: {error}") from error


def fetch_rows(store: duckdb.DuckDBPyConnection, query: str, **values: object) -> list[Row]:
    """Each of `values` fills the `$name` of its keyword."""
    cursor = store.execute(query, values)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def has_table(store: duckdb.DuckDBPyConnection, name: str) -> bool:
    """A store of an earlier release lacks some."""
    return bool(store.execute("FROM duckdb_tables() WHERE table_name = ?", [name]).fetchall())


def unique_names(columns: list[str]) -> list[str]:
    """Two columns may share a name, as after a join. The later one gets its position."""
    return [f"{name}:{at + 1}" if name in columns[:at] else name for at, name in enumerate(columns)]


def _require_statement(store: duckdb.DuckDBPyConnection, query: str) -> None:
    if not store.extract_statements(query):
        raise EnvrigError("the query is empty. Try: envrig sql 'FROM results'")
