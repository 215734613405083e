"""Everything that was paid for, kept outside DVC's outputs so that no rerun can delete it."""

import itertools
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from envrig.core.calls import UNRECORDED, Call
from envrig.runner.budget import Endpoint, Spent, cost_of
from envrig.utils.errors import EnvrigError

FORMAT_VERSION = 2
_CALL = TypeAdapter(Call)
_TABLES = (
    "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    # The long value comes last, so that summing the others need not read it.
    """CREATE TABLE calls (
        call_id TEXT, endpoint TEXT, role TEXT, model TEXT, prompt INTEGER, cached INTEGER, completion INTEGER,
        cost REAL, priced_later INTEGER, value BLOB NOT NULL, PRIMARY KEY (call_id, endpoint)
    )""",
    "CREATE INDEX calls_by_server ON calls (endpoint, model, role, cost)",
    "CREATE TABLE loaded (file TEXT PRIMARY KEY)",
)
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
CallKey = tuple[str, str]  # the id and the endpoint's address


class Journal:
    """Model calls, and a map from keys to JSON text. It is in SQLite, which rolls back a write that a kill cut short.

    Any thread may use it.

    Attributes:
        used: The keys that were found or written since it was opened.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.used: set[str] = set()
        self._path = path
        self._lock = threading.RLock()
        self._spent, self._seen_at = Spent(), -1
        with self._explaining_errors():
            self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
            if (version := self._version()) > FORMAT_VERSION:
                raise EnvrigError(f"the journal {path} has format {version}, from a newer envrig. Upgrade envrig.")
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        if version < FORMAT_VERSION:
            self._upgrade()

    def __contains__(self, key: str) -> bool:
        return bool(self._query("SELECT 1 FROM entries WHERE key = ?", key))

    def get(self, key: str) -> str | None:
        for (value,) in self._query("SELECT value FROM entries WHERE key = ?", key):
            self.used.add(key)
            return zlib.decompress(value).decode()
        return None

    def keys(self, prefix: str = "") -> list[str]:
        found = self._query("SELECT key FROM entries WHERE key >= ?1 AND key < ?1 || char(1114111)", prefix)
        return [key for (key,) in found]

    def put(self, key: str, value: str) -> None:
        self.put_all([(key, value)])
        self.used.add(key)

    def put_all(self, entries: Iterable[tuple[str, str]]) -> None:
        self.put_calls((), entries)

    def errors_of(self, job_id: str) -> int:
        """How many times a job has ended in an error that deserved another try."""
        return next(count for count in itertools.count() if self.get(f"fault {job_id} {count}") is None)

    def count_error(self, job_id: str) -> None:
        self.put(f"fault {job_id} {self.errors_of(job_id)}", "")

    def get_call(self, call_id: str, endpoint: str) -> Call | None:
        query = "SELECT value, cost FROM calls WHERE call_id = ? AND endpoint = ?"
        for value, cost in self._query(query, call_id, endpoint):
            return replace(_unpacked_call(value), endpoint=endpoint, cost=cost)
        return None

    def call_keys(self) -> list[CallKey]:
        return self._query("SELECT call_id, endpoint FROM calls")

    def put_calls(self, calls: Iterable[Call], entries: Iterable[tuple[str, str]] = ()) -> None:
        """All or nothing."""
        with self._writing():
            self._db.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", ((k, _packed(v)) for k, v in entries))
            self._insert_calls(calls)

    def spending(self) -> Spent:
        """All calls, those of other processes included. One that never had a price counts in tokens alone."""
        with self._lock:
            [(version,)] = self._query("PRAGMA data_version")  # changes when another connection writes
            if version != self._seen_at:
                [totals] = self._query("SELECT coalesce(sum(prompt + completion), 0), total(cost) FROM calls")
                self._spent, self._seen_at = Spent(*totals), version
            return self._spent

    def has_called(self, endpoint: Endpoint) -> bool:
        query = "SELECT 1 FROM calls WHERE endpoint = ? AND model = ? LIMIT 1"
        return bool(self._query(query, endpoint.address, endpoint.model))

    def set_missing_costs(self, endpoints: Iterable[tuple[str, Endpoint]]) -> None:
        """Give each role's price to its calls that were made without one. A cost is never changed."""
        for role, endpoint in endpoints:
            if not (price := endpoint.price):
                continue
            where = "endpoint = ? AND model = ? AND role IN (?, 'check') AND cost ISNULL"
            unpriced = self._query(
                f"SELECT rowid, value FROM calls WHERE {where}", endpoint.address, endpoint.model, role
            )
            costs = [(cost_of(_unpacked_call(value).reply, price), row) for row, value in unpriced]
            with self._writing():
                self._db.executemany("UPDATE calls SET cost = ?, priced_later = 1 WHERE rowid = ?", costs)
            self._seen_at = -1

    def later_costs(self) -> dict[str, float]:
        """By call, those that `set_missing_costs` has set."""
        return dict(self._query("SELECT call_id, cost FROM calls WHERE priced_later"))

    def lacks_endpoints(self) -> bool:
        return bool(self._query("SELECT 1 FROM calls WHERE endpoint = ? LIMIT 1", UNRECORDED))

    def set_missing_endpoints(self, endpoints: Iterable[tuple[str, Endpoint]]) -> None:
        """Give each call of format 1 the first endpoint of its role and model. The others are never reused."""
        with self._writing():
            for role, endpoint in endpoints:
                self._db.execute(
                    "UPDATE OR IGNORE calls SET endpoint = ? WHERE endpoint = ? AND model = ? AND role IN (?, 'check')",
                    (endpoint.address, UNRECORDED, endpoint.model, role),
                )
            self._db.execute("UPDATE OR REPLACE calls SET endpoint = 'unknown' WHERE endpoint = ?", (UNRECORDED,))

    def has_loaded(self, file: str) -> bool:
        return bool(self._query("SELECT 1 FROM loaded WHERE file = ?", file))

    def note_loaded(self, files: Iterable[str]) -> None:
        with self._writing():
            self._db.executemany("INSERT OR IGNORE INTO loaded VALUES (?)", zip(files))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _insert_calls(self, calls: Iterable[Call]) -> None:
        for call in calls:
            reply, value = call.reply, _packed(_CALL.dump_json(call).decode())
            counts = reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens
            added = self._db.execute(
                # A copy without its endpoint is of a call that may have been given one here.
                """INSERT OR IGNORE INTO calls SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 0, ?9
                WHERE ?2 <> ?10 OR NOT EXISTS (SELECT 1 FROM calls WHERE call_id = ?1)""",
                (reply.call_id, call.endpoint, call.role, call.model, *counts, call.cost, value, UNRECORDED),
            )
            self._spent += call_cost(call) * added.rowcount

    def _upgrade(self) -> None:
        """Format 1 had its calls among the entries, and their tokens in the table `usage`."""
        with self._writing():
            self._db.execute("BEGIN IMMEDIATE")
            if (version := self._version()) == FORMAT_VERSION:  # another process was first
                return
            for table in _TABLES:
                self._db.execute(table)
            if version == 1:
                values = self._db.execute("SELECT value FROM entries JOIN usage USING (key)")
                self._insert_calls(_unpacked_call(value) for (value,) in values)
                self._db.execute("DELETE FROM entries WHERE key IN (SELECT key FROM usage)")
                self._db.execute("DROP TABLE usage")
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _version(self) -> int:
        return int(self._query("PRAGMA user_version")[0][0])

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, self._explaining_errors(), self._db:
            yield

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            fix = "Check that its disk has room and may be written. What it holds is kept: run again to resume."
            if error.sqlite_errorname.startswith(_DAMAGED):
                fix = "Move it away; what finished stages paid for is in data/."
            raise EnvrigError(f"cannot use the journal {self._path}: {error}. {fix}") from error


def copy_journal(path: Path, copy: Path) -> None:
    """Whole, even while a run writes to it."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as original, closing(sqlite3.connect(copy)) as new:
            original.backup(new)
    except sqlite3.DatabaseError as error:
        raise EnvrigError(f"cannot copy the journal {path} to {copy.parent}: {error}.") from error


def call_cost(call: Call) -> Spent:
    return Spent(call.reply.tokens, call.cost or 0)


def _unpacked_call(value: bytes) -> Call:
    return _CALL.validate_json(zlib.decompress(value))


def _packed(text: str) -> bytes:
    return zlib.compress(text.encode(), 1)
