"""Imported rows lie in a folder beside the store, from which every new store is filled."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import duckdb
from filelock import BaseFileLock, FileLock

from envrig.store.loading import LOADS, load
from envrig.store.parquet import scan
from envrig.store.replacing import replacing

_FORGET_IMPORTS = """
DELETE FROM steps WHERE episode_id IN (SELECT episode_id FROM episodes WHERE stage = 'import');
DELETE FROM episode_skills WHERE skill_id IN (SELECT skill_id FROM skills WHERE seed IS NULL);
DELETE FROM episodes WHERE stage = 'import';
DELETE FROM wrappers WHERE seed IS NULL;
DELETE FROM skills WHERE seed IS NULL;
DELETE FROM failures WHERE cluster_id IN (SELECT cluster_id FROM clusters WHERE seed IS NULL);
DELETE FROM clusters WHERE seed IS NULL;
DELETE FROM guards;
"""
# On the long texts of logs, this is both quicker and smaller than the compression that DuckDB would choose.
_LOADING = "SET force_compression = 'zstd';"
# Left alone, DuckDB keeps all that it writes in memory.
_FRUGAL = "SET memory_limit = '1GB'; SET threads = 2;"


def imports_folder(store: Path) -> Path:
    return store.with_name(f"{store.name.removesuffix('.duckdb')}.imports")


def imports_lock(store: Path) -> BaseFileLock:
    """Held while imports are added or loaded, so that two processes lose none of each other's rows."""
    imports_folder(store).mkdir(parents=True, exist_ok=True)
    return FileLock(imports_folder(store).resolve() / ".lock", is_singleton=True)


@contextmanager
def rebuilding(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Empty tables to fill. They then get the imports, and take the place of the store."""
    with imports_lock(path), replacing(path, from_scratch=True) as store:
        yield store
        _load_imports(store, path)


@contextmanager
def editing(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """A copy of the store to change, which then takes its place."""
    with imports_lock(path), replacing(path, from_scratch=False) as store:
        yield store


def refresh_imports(path: Path) -> None:
    with imports_lock(path):
        try:
            _reload_imports(path, _LOADING + _FRUGAL)
        except (duckdb.OutOfMemoryException, duckdb.TransactionException):  # very long texts need more
            _reload_imports(path, _LOADING)


def _reload_imports(path: Path, settings: str) -> None:
    with replacing(path, from_scratch=not path.exists()) as store:
        store.execute(settings)
        store.execute(_FORGET_IMPORTS)
        _load_imports(store, path)


def _load_imports(store: duckdb.DuckDBPyConnection, path: Path) -> None:
    found = {kind: sorted(imports_folder(path).rglob(f"{kind}.parquet")) for kind in LOADS}
    for file in chain.from_iterable(found.values()):
        scan(file)  # which refuses a newer format
    load(store, {kind: paths for kind, paths in found.items() if paths})
