"""Everything that was paid for, kept outside DVC's outputs so that no rerun can delete it."""

import itertools
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from envrig.core.model import Call
from envrig.errors import EnvrigError
from envrig.running.budget import Usage

FORMAT_VERSION = 1
_CALL = TypeAdapter(Call)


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
                CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL);
                CREATE TABLE IF NOT EXISTS usage (
                    key TEXT PRIMARY KEY, model TEXT, prompt INTEGER, cached INTEGER, completion INTEGER
                );"""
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
        with self._db:
            self._insert(entries)

    def faults_of(self, job_id: str) -> int:
        """How many times a job has ended in an error that deserved another try."""
        return next(count for count in itertools.count() if f"fault {job_id} {count}" not in self)

    def note_fault(self, job_id: str) -> None:
        self.put(f"fault {job_id} {self.faults_of(job_id)}", "")

    def get_call(self, key: str) -> Call | None:
        kept = self.get(key)
        return _CALL.validate_json(kept) if kept else None

    def put_calls(self, calls: Sequence[Call]) -> None:
        with self._db:
            self._insert((call.reply.call_id, _CALL.dump_json(call).decode()) for call in calls)
            for call, reply in ((call, call.reply) for call in calls):
                row = reply.call_id, call.model, reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens
                self._db.execute("INSERT OR IGNORE INTO usage VALUES (?, ?, ?, ?, ?)", row)

    def spending(self) -> defaultdict[str, Usage]:
        """The tokens of all calls, by model."""
        rows = self._db.execute("SELECT model, sum(prompt), sum(cached), sum(completion) FROM usage GROUP BY model")
        return defaultdict(Usage, {model: Usage(*tokens) for model, *tokens in rows})

    def _insert(self, entries: Iterable[tuple[str, str]]) -> None:
        rows = ((key, zlib.compress(value.encode(), 1)) for key, value in entries)
        self._db.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", rows)

    def close(self) -> None:
        self._db.close()
