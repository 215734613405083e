"""Write the files that commands make for users, and never over work of theirs.

A file is replaced only if it holds, byte for byte, something that envrig wrote. The digests of what was written lie
apart from the files, so an exported folder holds the export alone, and may be moved or copied.
"""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest
from envrig.utils.masking import masked
from envrig.utils.textfiles import SCRATCH_PREFIX, move_over

logger = logging.getLogger(__name__)

# A text, or the lines of a long one. Text is masked, and bytes are written as they are.
Content = str | bytes | Iterable[str]
Files = Mapping[Path, Content] | Iterable[tuple[Path, Content]]

_RECORD = "outputs.sqlite"
_TABLES = """CREATE TABLE IF NOT EXISTS written (digest BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS exported (series, path, digest, PRIMARY KEY (series, path, digest)) WITHOUT ROWID"""
_WRITTEN = "SELECT 1 FROM written WHERE digest = ?"
_MAX_NAMED = 5


def check_outputs(paths: Iterable[Path]) -> None:
    """Raise unless each of these may be written. For use before their content is paid for."""
    theirs = []
    for path in (each for each in paths if not _is_stream(each)):
        _require_writable(path)
        if path.is_file() and path.stat().st_size and not _query_records(path, _WRITTEN, _digest(path)):
            theirs.append(path)
    if theirs:
        more = f" and {len(theirs) - _MAX_NAMED} more" if len(theirs) > _MAX_NAMED else ""
        raise EnvrigError(
            f"this would overwrite {', '.join(map(str, theirs[:_MAX_NAMED]))}{more}, which envrig did not write or "
            "which was edited since. Nothing was written. Move or delete what is in the way, or name another place."
        )


def write_output(path: Path, content: Content) -> None:
    write_outputs({path: content})


def write_outputs(files: Files) -> int:
    """Write all of the files or none, with their folders, and return how many. Generators are not held in memory."""
    return len(_write(files, None))


def write_folder(folder: Path, files: Files, source: object) -> int:
    """As `write_outputs`, and in place of what the same `source` exported to this folder before.

    A file of that export which is no part of this one is removed, unless it was edited.
    """
    series = digest(str(folder.resolve()), source)
    earlier = _earlier_export(series, folder)
    written = _write(files, series)
    folder.mkdir(parents=True, exist_ok=True)
    stale = {path for path in earlier.keys() - set(map(_real_path, written)) if _is_unedited(path, earlier[path])}
    for parent in {path.parent for path in stale} - {folder.resolve()}:
        if not stale.issuperset(parent.iterdir()):  # a skill's folder goes whole, or not at all
            stale.difference_update(parent.iterdir())
    for path in stale:
        path.unlink()
        if path.parent != folder.resolve() and not any(path.parent.iterdir()):
            path.parent.rmdir()
    if stale:
        logger.info("removed %d unedited files of the earlier export from %s.", len(stale), folder)
    return len(written)


def _write(files: Files, series: str | None) -> list[Path]:
    with ExitStack() as stack:
        # On the disk of the target, so that a file moves into place in one step.
        scratch_in = cache(lambda folder: Path(stack.enter_context(TemporaryDirectory("", SCRATCH_PREFIX, folder))))
        drafts: dict[Path, Path] = {}
        paths = []
        for path, content in files.items() if isinstance(files, Mapping) else files:
            paths.append(path)
            if _is_stream(path):
                _write_content(path, content)
            else:
                drafts[path] = scratch_in(_require_writable(path)) / str(len(paths))
                _write_content(drafts[path], content)
        digests = {path: _digest(draft) for path, draft in drafts.items()}
        changed = [path for path in drafts if not (path.is_file() and _digest(path) == digests[path])]
        check_outputs(changed)
        _record(digests, series)  # first, so that a kill leaves no file of ours unrecorded
        for path in changed:
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            move_over(drafts[path], path)
    return paths


def _write_content(file: Path, content: Content) -> None:
    with file.open("wb") as stream:
        for piece in [content] if isinstance(content, str | bytes) else content:
            stream.write(piece if isinstance(piece, bytes) else masked(piece).encode(errors="replace"))


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, where nothing can be lost."""
    return path.is_fifo() or path.is_char_device()


def _require_writable(path: Path) -> Path:
    """Returns the nearest folder above the path that exists."""
    if path.is_dir():
        raise EnvrigError(f"{path} is a folder, where a file is to be written. Move it, or name another place.")
    above = next(each for each in path.resolve().parents if each.exists())
    if not above.is_dir():
        raise EnvrigError(f"{above} is a file, where a folder is needed. Move it, or name another place.")
    if not os.access(above, os.W_OK):
        raise EnvrigError(f"cannot write {path}: there is no permission to write in {above}. Name another place.")
    return above


def _digest(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _real_path(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _is_unedited(path: Path, digests: set[bytes]) -> bool:
    return path.is_file() and not path.is_symlink() and _digest(path) in digests


def _earlier_export(series: str, folder: Path) -> dict[Path, set[bytes]]:
    query = "SELECT path, digest FROM exported WHERE series = ?"
    found: dict[Path, set[bytes]] = {}
    for name, content in _query_records(folder / _RECORD, query, series):
        if (path := Path(os.fsdecode(name))).is_relative_to(folder.resolve()):
            found.setdefault(path, set()).add(content)
    return found


def _records(folder: Path) -> list[Path]:
    """That of the experiment that a folder lies in, since it outlives a container's home, and the user's own."""
    home = os.path.expanduser("~")  # noqa: PTH111 (pathlib raises where a container's user has no home)
    state = Path(os.environ.get("XDG_STATE_HOME") or f"{home}/.local/state")
    inside = (each / ".envrig" for each in (folder.resolve(), *folder.resolve().parents))
    return [each / _RECORD for each in (*filter(Path.is_dir, inside), state / "envrig")]


def _query_records(path: Path, query: str, value: object) -> list[Any]:
    rows = []
    for record in filter(os.path.isfile, _records(path.parent)):
        with suppress(sqlite3.Error), closing(sqlite3.connect(record, timeout=30)) as database:
            rows += database.execute(query, [value]).fetchall()
    return rows


def _record(digests: Mapping[Path, bytes], series: str | None) -> None:
    for record in {each for folder in {path.parent for path in digests} for each in _records(folder)}:
        # A home that cannot be written must not stop an export. Its files then count as the user's.
        with suppress(OSError, sqlite3.Error):
            record.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(record, timeout=30)) as database, database:
                database.executescript(_TABLES)
                database.executemany("INSERT OR IGNORE INTO written VALUES (?)", zip(digests.values()))
                if series:
                    rows = ((series, bytes(_real_path(path)), content) for path, content in digests.items())
                    database.executemany("INSERT OR IGNORE INTO exported VALUES (?, ?, ?)", rows)
