"""Notice the local files that a user's code reads and writes, through Python's audit events."""

import ast
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from envrig.identity import data_digest, digest

CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".go", ".php", ".pl")
_NEVER = {"site-packages", "dist-packages", "node_modules", "__pycache__", ".git", ".dvc", ".envrig"}
_SYSTEM = tuple(f"/{name}/" for name in ("proc", "sys", "dev", "etc", "usr", "lib", "bin", "run", "var", "nix"))
_EVENTS = {"open", "os.rename", "os.remove", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen"}
_WRITING = os.O_WRONLY | os.O_RDWR
_PATH_LIKE = re.compile(r"[\w./-]*\w[./]\w[\w./-]*")
_MOST_SOURCE_BYTES = 1_000_000

_reader: ContextVar[str] = ContextVar("reader", default="agent")  # an agent's own threads have no context of ours


class Access(NamedTuple):
    """`perhaps` is for what may be read or written out of our sight: by a program, or by compiled code."""

    how: Literal["read", "perhaps", "written"]
    reader: str
    path: str  # relative where it is in the experiment's folder
    content: str = ""  # its digest, on the machine that reads it


@dataclass(frozen=True)
class Watched:
    """Which files count.

    Attributes:
        since: A file that was made or changed after this time, in nanoseconds, is the work's own product.
        exempt: Folders and files that a version stands for already.
        ignored: The user's patterns.
    """

    since: int
    exempt: Sequence[Path] = ()
    ignored: Sequence[str] = ()

    def ignores(self, path: str) -> bool:
        return any(fnmatch(path, each) or fnmatch(path, f"{each.rstrip('/')}/*") for each in self.ignored)


class _Watcher:
    def __init__(self, watched: Watched, tell: Callable[[Access], None]) -> None:
        self._watched = watched
        self._tell = tell
        self._home = f"{Path.cwd()}/"
        self._exempt = tuple(f"{each}/" for each in (sys.prefix, sys.base_prefix, *watched.exempt))
        self._told: dict[Access, object] = {}
        self._written: set[str] = set()
        self._name = cache(self._name_of)

    def hear(self, event: str, given: Sequence[Any], importing: bool) -> None:
        if event == "subprocess.Popen":
            words = [given[1]] if isinstance(given[1], str | bytes | os.PathLike) else given[1]
            self.note_named([Path(given[2] or "")], map(os.fsdecode, words))
        elif isinstance(given[0], str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(given[event == "os.rename"]))  # noqa: PTH100 (links stay as they are)
            if event in ("os.rename", "os.remove") or (event == "open" and given[2] & _WRITING):
                self._note_written(path)
            elif event == "open":
                is_compiled = importing and path.endswith(".pyc") and "__pycache__" in path
                self._note("read", source_from_cache(path) if is_compiled else path, importing)
            elif not (importing or f"{path}/" == self._home or path in sys.path):
                self._note("perhaps", path)

    def note_named(self, folders: Sequence[Path], words: Iterable[str]) -> None:
        """The files that these words name, in these folders or in those that the words name too."""
        names = {word.rpartition("=")[2] for word in words if 0 < len(word) < 255 and word.isprintable()}
        folders = [*folders, *(each for folder in folders for name in names if (each := folder / name).is_dir())]
        for file in {folder / f"{name}{end}" for folder in folders for name in names for end in ("", ".py")}:
            if file.is_file():
                self._note("read" if file.suffix in CODE_SUFFIXES else "perhaps", os.path.abspath(file), True)  # noqa: PTH100

    def _note(self, how: Literal["read", "perhaps"], path: str, runs: bool = False) -> None:
        if not (name := self._name(path)) or name in self._written:
            return
        with suppress(OSError):
            state, access = Path(path).stat(), Access(how, _reader.get(), name)
            is_code = runs and path.endswith(CODE_SUFFIXES)
            if self._told.get(access) == (seen := (state.st_ctime_ns, state.st_size)):
                return
            if access in self._told or state.st_ctime_ns <= self._watched.since or (is_code and name != path):
                self._told[access] = seen
                self._tell(access._replace(content=digest_at(path)))
                if is_code and state.st_size < _MOST_SOURCE_BYTES:
                    self.note_named([Path(self._home), Path(path).parent], _words_in(Path(path)))

    def _note_written(self, path: str) -> None:
        if (name := self._name(path)) and name not in self._written:
            self._written.add(name)
            self._tell(Access("written", _reader.get(), name))

    def _name_of(self, path: str) -> str | None:
        """None for what is not the user's own: the system's, a package's, a cache or a tool's settings."""
        name = path.removeprefix(self._home)
        parts = name.split("/")
        outside = name == path and (path.startswith(_SYSTEM) or any(part.startswith(".") for part in parts))
        of_tools = any(part in _NEVER or part.endswith((".egg-info", ".dist-info")) for part in parts)
        return (
            None if outside or of_tools or f"{path}/".startswith(self._exempt) or self._watched.ignores(name) else name
        )


_watcher: _Watcher | None = None
_hearing: ContextVar[bool] = ContextVar("hearing", default=False)


@contextmanager
def watching(watched: Watched | None, tell: Callable[[Access], None]) -> Iterator[None]:
    """`tell` is called on the thread that makes the access, before it does, and again only if the file has changed."""
    global _watcher
    _install()
    _watcher = _Watcher(watched, tell) if watched else None
    try:
        yield
    finally:
        _watcher = None


@contextmanager
def reading_as(reader: str) -> Iterator[None]:
    """What this thread reads is put down to a role or an environment, so that an edit retires that one's work alone."""
    token = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(token)


def digest_at(name: str) -> str:
    """Of a folder, only the names in it count."""
    with suppress(OSError):
        if (path := Path(name)).is_dir():
            return digest(sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__"))))
        if path.is_file():
            return data_digest(path)
    return "missing"


def env_reader(name: str = "") -> str:
    """The experiment's own environment has no name."""
    return f"env {name}"


def note_command(words: Sequence[str]) -> None:
    """For a program that is started through another."""
    _hear("subprocess.Popen", (None, words, None))


@cache
def _install() -> None:
    sys.addaudithook(_hear)  # which nothing can remove


def _hear(event: str, given: Sequence[Any]) -> None:
    if event in _EVENTS and (watcher := _watcher) and not _hearing.get():
        token, caller = _hearing.set(True), sys._getframe().f_back
        try:
            with suppress(OSError, ValueError):  # such a path is for the user's own call to fail on
                watcher.hear(event, given, bool(caller and caller.f_code.co_filename.startswith("<frozen importlib")))
        finally:
            _hearing.reset(token)


def _words_in(source: Path) -> Iterator[str]:
    """What may name a file: in Python its texts and imports, and elsewhere whatever looks like a path."""
    text = source.read_text(encoding="utf-8", errors="replace")
    if source.suffix != ".py":
        yield from _PATH_LIKE.findall(text)
        return
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.search("[./]", node.value):
                yield node.value
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and _is_folder(source, node.value):
                yield f"{node.value}/"
            elif isinstance(node, ast.Import | ast.ImportFrom):
                modules = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module or ""]
                yield from (f"{module.replace('.', '/')}.py" for module in modules)


def _is_folder(source: Path, word: str) -> bool:
    return word.isidentifier() and len(word) < 255 and (Path(word).is_dir() or (source.parent / word).is_dir())
