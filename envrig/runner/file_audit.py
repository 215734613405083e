"""Notice the local files that a user's code reads and writes, through Python's audit events."""

import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from envrig.runner.local_files import LocalFiles, state_of
from envrig.runner.named_files import CODE_SUFFIXES, named_by, words_in

_EVENTS = {"open", "os.rename", "os.remove", "os.listdir", "os.scandir", "subprocess.Popen", "sqlite3.connect"}
_CONNECT = sqlite3.connect
_SQL_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)

_reader: ContextVar[str] = ContextVar("reader", default="agent")  # an agent's own threads have no context of ours
_in_hook: ContextVar[bool] = ContextVar("in_hook", default=False)


class Access(NamedTuple):
    """`perhaps` is for a file that may be read or written out of our sight, and for a folder that was listed.

    `content` is its digest on the machine that reads it. It is empty for a file that has changed since the work
    started, which is most often a product of that work.
    """

    how: Literal["read", "perhaps", "written"]
    reader: str
    path: str
    content: str = ""


class _Tracker:
    def __init__(self, files: LocalFiles, report: Callable[[Access], None]) -> None:
        self._files = files
        self._report = report
        self._reported: dict[Access, object] = {}
        self._written: set[str] = set()
        self._name_of = cache(files.name_of)

    def on_event(self, event: str, given: Sequence[Any], importing: bool) -> None:
        if event == "subprocess.Popen":
            words = [given[1]] if isinstance(given[1], str | bytes | os.PathLike) else given[1]
            self._note_named(map(os.fsdecode, words), [Path(given[2] or "")])
        elif isinstance(place := given[event == "os.rename"], str | bytes | os.PathLike):
            self._on_path(event, os.fsdecode(place), given, importing)

    def _on_path(self, event: str, place: str, given: Sequence[Any], importing: bool) -> None:
        path = _absolute(place)
        if place in sys.path or path in sys.path:  # which the search for packages opens and lists
            return
        if event == "sqlite3.connect":
            if Path(path).is_file():
                self._note("read", path)
        elif event in ("os.rename", "os.remove"):
            if given[-1] in (-1, None):  # otherwise its name is relative to some open folder
                self._note_written(path)
        elif event != "open":
            if not importing:
                self._note("perhaps", path)
        elif given[2] & (os.O_WRONLY | os.O_RDWR):
            self._note_written(path)
        elif importing:
            self._note("read", source_from_cache(path) if "/__pycache__/" in path else path, runs=True)
        elif given[1] is not None or Path(path).is_file():  # os.open has no mode, and also serves to walk folders
            self._note("read", path)

    def connect(self, database: Any, *more: Any, **options: Any) -> sqlite3.Connection:
        """In place of SQLite's own, whose event does not say whether the connection will write."""
        connection: sqlite3.Connection = _CONNECT(database, *more, **options)
        if not _in_hook.get():
            connection.set_authorizer(partial(self._on_statement, _absolute(os.fsdecode(database))))
        return connection

    def _on_statement(self, path: str, action: int, table: object, column: object, schema: object, _: object) -> int:
        if action in _SQL_WRITES and schema == "main":
            self._note_written(path)
        return sqlite3.SQLITE_OK

    def _note_named(self, words: Iterable[str], folders: Sequence[Path]) -> None:
        for file in named_by(words, folders):
            self._note("read" if file.suffix in CODE_SUFFIXES else "perhaps", _absolute(file), runs=True)

    def _note(self, how: Literal["read", "perhaps"], path: str, runs: bool = False) -> None:
        if not (name := self._name_of(path)) or name in self._written:
            return
        state, is_inside = state_of(path), name != path
        access = Access(how if state else "perhaps", _reader.get(), name)
        if self._reported.get(access, "never") == state or not (state or (is_inside and Path(path).parent.is_dir())):
            return
        self._reported[access] = state
        is_code = runs and path.endswith(CODE_SUFFIXES)
        is_new = state is not None and state[0] > self._files.since and not (is_code and is_inside)
        self._report(access if is_new else access._replace(content=self._files.digest_of(path)))
        if is_code and state and not is_new:
            self._note_named(words_in(Path(path)), [Path(), Path(path).parent])

    def _note_written(self, path: str) -> None:
        if (name := self._name_of(path)) and name not in self._written:
            self._written.add(name)
            self._report(Access("written", _reader.get(), name))


_tracker: _Tracker | None = None


@contextmanager
def tracking_files(files: LocalFiles | None, report: Callable[[Access], None]) -> Iterator[None]:
    """`report` is called on the thread of the access, before it, and again only if the file has changed."""
    global _tracker
    _install()
    _tracker = _Tracker(files, report) if files else None
    _set_connect(_tracker.connect if _tracker else _CONNECT)
    try:
        yield
    finally:
        _tracker = None
        _set_connect(_CONNECT)


@contextmanager
def reading_as(reader: str) -> Iterator[None]:
    """What this thread reads counts for a role or an environment, so that an edit invalidates its work alone."""
    token = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(token)


def env_reader(name: str = "") -> str:
    """The experiment's own environment has no name."""
    return f"env {name}"


def note_command(words: Sequence[str]) -> None:
    """For a program that is started through another."""
    _audit_hook("subprocess.Popen", (None, words, None))


@cache
def _install() -> None:
    sys.addaudithook(_audit_hook)  # which nothing can remove


def _audit_hook(event: str, given: Sequence[Any]) -> None:
    if event in _EVENTS and (tracker := _tracker) and not _in_hook.get():
        token, caller = _in_hook.set(True), sys._getframe().f_back
        try:
            with suppress(OSError, ValueError):  # such a path is for the user's own call to fail on
                tracker.on_event(
                    event, given, bool(caller and caller.f_code.co_filename.startswith("<frozen importlib"))
                )
        finally:
            _in_hook.reset(token)


def _set_connect(connect: Any) -> None:
    sqlite3.connect = sqlite3.dbapi2.connect = connect


def _absolute(place: str | Path) -> str:
    """SQLite takes a URI too."""
    path = unquote(urlsplit(str(place)).path) if str(place).startswith("file:") else place
    return os.path.abspath(path)  # noqa: PTH100 (links stay as they are)
