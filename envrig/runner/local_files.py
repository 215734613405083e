"""Which files are the user's own, and a digest of what each holds."""

import hashlib
import re
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from envrig.utils.identity import data_digest, digest

MISSING = "missing"
_OF_TOOLS = {"site-packages", "dist-packages", "node_modules", "__pycache__", ".git", ".dvc", ".envrig"}
_NAMES_OF_TOOLS = re.compile(r"\.\w+-info$|\.log$|\.\w+-(wal|shm|journal)$")  # a package's metadata, logs, SQLite's own
_SYSTEM = tuple(f"/{name}/" for name in ("proc", "sys", "dev", "etc", "usr", "lib", "bin", "run", "var", "nix"))
_DATABASES = (".db", ".db3", ".sqlite", ".sqlite3")


@dataclass(frozen=True)
class LocalFiles:
    """The files that may decide a result: all but the system's, a package's, logs, caches and tools' settings.

    Attributes:
        since: When the work started, in nanoseconds.
        exempt: Folders and files that a version stands for already, or that envrig writes.
        ignored: The user's patterns.
    """

    since: int
    exempt: Sequence[Path] = ()
    ignored: Sequence[str] = ()

    def name_of(self, path: str) -> str | None:
        """For an absolute path: the same, or relative if it is in the present folder. None if it does not count."""
        home = f"{Path.cwd()}/"
        name = path.removeprefix(home)
        parts = name.split("/")
        outside = name == path and (path.startswith(_SYSTEM) or any(part.startswith(".") for part in parts))
        of_tools = any(part in _OF_TOOLS or _NAMES_OF_TOOLS.search(part) for part in parts)
        exempt = f"{path}/" == home or f"{path}/".startswith(self._exempt(home))
        return None if outside or of_tools or exempt or self.ignores(name) else name

    def ignores(self, name: str) -> bool:
        return any(fnmatch(name, each) or fnmatch(name, f"{each.rstrip('/')}/*") for each in self.ignored)

    def digest_of(self, name: str) -> str:
        """Of a folder only the names in it count, and of a database its rows."""
        with suppress(OSError):
            if (path := Path(name).absolute()).is_dir():
                return digest(sorted(e.name for e in path.iterdir() if e.name[0] != "." and self.name_of(str(e))))
            if path.is_file():
                return _rows_digest(path) or data_digest(path)
        return MISSING

    def _exempt(self, home: str) -> tuple[str, ...]:
        pythons = (f"{each}/" for each in (sys.prefix, sys.base_prefix) if not home.startswith(f"{each}/"))
        return *pythons, *(f"{each.absolute()}/" for each in self.exempt)


def state_of(name: str) -> tuple[int, int] | None:
    """Cheaper than a digest: the time of the last change, and the size. Writes to SQLite's log count."""
    found = []
    for each in (name, f"{name}-wal"):
        with suppress(OSError):
            found += [state] if (state := Path(each).stat()).st_size or each == name else []
    return (max(each.st_ctime_ns for each in found), sum(each.st_size for each in found)) if found else None


def _rows_digest(path: Path) -> str | None:
    """Through SQLite, which also reads its log, and whose locks a plain read of the file would release."""
    if path.suffix in _DATABASES or Path(f"{path}-wal").exists():
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            rows = hashlib.sha256()
            for line in database.iterdump():
                rows.update(line.encode())
            return rows.hexdigest()[:20]
    return None
