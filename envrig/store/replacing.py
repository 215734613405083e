"""Write a store under another name, and then put it in place of the old one."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import duckdb

from envrig.store.query import FORMAT_VERSION, OFFLINE, open_store

_TABLE = re.compile(r"-- (.+)\nCREATE TABLE (\w+) \(\n((?:.+\n)+?)\);")
_COLUMN = re.compile(r"^ +(\w+) .*?-- (.+)$", re.MULTILINE)


@contextmanager
def replacing(path: Path, from_scratch: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """Replaces the store in one step, so that a reader who holds the old one is never in the way."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".building-") as scratch:
        partial = Path(scratch) / "envrig.duckdb"
        if not from_scratch:
            with open_store(path):  # which refuses a newer format
                shutil.copyfile(path, partial)
        with duckdb.connect(partial, config=OFFLINE) as store:
            store.begin()
            if from_scratch:
                _create_tables(store)
            yield store
            store.commit()
        Path(f"{path}.wal").unlink(missing_ok=True)  # that of a client who wrote to the old store would bar the new one
        partial.replace(path)


def _create_tables(store: duckdb.DuckDBPyConnection) -> None:
    schema = (files("envrig.store") / "schema.sql").read_text(encoding="utf-8")
    store.execute(schema)
    for about, table, columns in _TABLE.findall(schema):
        store.execute(f"COMMENT ON TABLE {table} IS {duckdb.ConstantExpression(about)}")
        for column, comment in _COLUMN.findall(columns):
            store.execute(f'COMMENT ON COLUMN {table}."{column}" IS {duckdb.ConstantExpression(comment)}')
    store.execute("INSERT INTO store_format VALUES (?)", [FORMAT_VERSION])
