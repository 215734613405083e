"""Everything that was paid for, kept outside DVC's outputs so that no rerun can delete it."""

import sqlite3
import zlib
from collections.abc import Iterable
from pathlib import Path

from envrig.errors import EnvrigError

FORMAT_VERSION = 1


class Journal:
    """A map from keys to JSON text, in SQLite, which rolls back a write that a kill cut short."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._db = sqlite3.connect(path, timeout=60)
            [version] = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise EnvrigError(f"the journal {path} has format {version}, from a newer envrig. Upgrade envrig.")
            self._db.executescript(
                f"""PRAGMA journal_mode = WAL;
                PRAGMA synchronous = FULL;
                PRAGMA user_version = {FORMAT_VERSION};
                CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL);"""
            )
        except sqlite3.DatabaseError as error:
            raise EnvrigError(
                f"cannot open the journal {path}: {error}. Move it away; what finished stages paid for is in data/."
            ) from error

    def __contains__(self, key: str) -> bool:
        return self._db.execute("SELECT 1 FROM entries WHERE key = ?", (key,)).fetchone() is not None

    def get(self, key: str) -> str | None:
        row = self._db.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return zlib.decompress(row[0]).decode() if row else None

    def put(self, key: str, value: str) -> None:
        self.put_all([(key, value)])

    def put_all(self, entries: Iterable[tuple[str, str]]) -> None:
        rows = ((key, zlib.compress(value.encode(), 1)) for key, value in entries)
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", rows)

    def close(self) -> None:
        self._db.close()
