"""Imported rows lie in a folder beside the store, from which every new store is filled.

The store is whole by itself too: what it has and the folder lacks is put back there before the folder is used.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import duckdb
from filelock import FileLock

from envrig.results.store.diagnosis import DIAGNOSIS, drop_diagnosis, is_stale
from envrig.results.store.loading import LOADS, load
from envrig.results.store.origins import OriginRow, load_origins
from envrig.results.store.replacing import explaining_full_disk, old_store, replacing, require_replaceable
from envrig.results.store.restoring import restore
from envrig.utils.parquet import scan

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
_COMPRESSED = "SET force_compression = 'zstd';"
# Left alone, DuckDB keeps all that it writes in memory.
_LOW_MEMORY = "SET memory_limit = '1GB'; SET threads = 2;"
_LOCK = ".lock"


def imports_folder(store: Path) -> Path:
    return store.with_name(f"{store.name.removesuffix('.duckdb')}.imports")


@contextmanager
def whole_imports(path: Path) -> Iterator[Path]:
    """The folder, with all that the store holds. It is locked, so that two processes lose none of each other's rows."""
    folder = imports_folder(path)
    with explaining_full_disk(path):
        if not folder.exists():
            require_replaceable(path)  # so that a refusal leaves nothing behind
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.resolve() / _LOCK, is_singleton=True) as lock:
            if lock.lock_counter == 1 and path.exists():
                with old_store(path) as store:
                    restore(store, folder)
            yield folder


@contextmanager
def with_imports(path: Path, from_scratch: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """A new store to fill. It then gets the imports, and takes the place of the old one."""
    with whole_imports(path) as folder:
        with replacing(path, from_scratch) as store:
            yield store
            _load_logs(store, folder)
            if not (stale := is_stale(folder / DIAGNOSIS, store)):
                _load_files(store, list((folder / DIAGNOSIS).glob("*.parquet")))
        if stale:
            drop_diagnosis(folder / DIAGNOSIS)


@contextmanager
def editing(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """A copy of the store to change, which then takes its place."""
    with whole_imports(path), replacing(path, from_scratch=False) as store:
        yield store


def refresh_imports(path: Path) -> None:
    """Bring the store up to date with its folder."""
    with whole_imports(path):
        try:
            _reload(path, _COMPRESSED + _LOW_MEMORY)
        except (duckdb.OutOfMemoryException, duckdb.TransactionException):  # very long texts need more
            _reload(path, _COMPRESSED)


def forget_imports(path: Path) -> None:
    """Empty the folder, and take its rows out of the store."""
    with whole_imports(path) as folder:
        if path.exists():
            with editing(path) as store:
                store.execute(_FORGET_IMPORTS)
                load_origins(store, None)
        for part in ("episodes", DIAGNOSIS):
            if (folder / part).exists():
                shutil.rmtree(folder / part)
        for kind in (*LOADS, OriginRow.FILE):
            (folder / f"{kind}.parquet").unlink(missing_ok=True)


@contextmanager
def imports_alone(path: Path) -> Iterator[Path]:
    """A temporary store with only the imports, as they are now, and no diagnosis."""
    with tempfile.TemporaryDirectory() as scratch:
        own = Path(scratch) / "imports.duckdb"
        with whole_imports(path) as folder, replacing(own, from_scratch=True) as store:
            store.execute(_COMPRESSED)
            _load_logs(store, folder)
        yield own


def _reload(path: Path, settings: str) -> None:
    with with_imports(path, from_scratch=not path.exists()) as store:
        store.execute(settings)
        store.execute(_FORGET_IMPORTS)


def _load_logs(store: duckdb.DuckDBPyConnection, folder: Path) -> None:
    _load_files(store, [file for file in folder.rglob("*.parquet") if file.parent != folder / DIAGNOSIS])
    origins = folder / f"{OriginRow.FILE}.parquet"
    load_origins(store, origins if origins.exists() else None)


def _load_files(store: duckdb.DuckDBPyConnection, files: list[Path]) -> None:
    found = {kind: sorted(file for file in files if file.stem == kind) for kind in LOADS}
    for file in chain.from_iterable(found.values()):
        scan(file)  # which refuses a newer format
    load(store, {kind: paths for kind, paths in found.items() if paths})
