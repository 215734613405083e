"""Read the files that users write, naming the place of an error, and rewrite them safely."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from envrig.utils.errors import EnvrigError, explain
from envrig.utils.texts import printable

MAX_BYTES = 500_000_000
SCRATCH_PREFIX = ".envrig-draft-"
_LOOKALIKES = {"\u2018\u2019\u201c\u201d": "curly quotes", "\u00a0": "non-breaking spaces"}
_Record = TypeVar("_Record")


class _Versioned(BaseModel):
    version: int


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise EnvrigError(f"{path} is larger than such a file may be ({max_bytes:,} bytes).")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise EnvrigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise EnvrigError(f"cannot read {path}: {error.strerror}.") from error


def plain_text(text: str) -> str:
    """As `printable`, for a text whose lines may end as on Windows."""
    return printable(text.replace("\r\n", "\n"))


def lookalike_hint(text: str) -> str:
    """For a text that does not parse: a sentence more, if it has a character that passes for one of the syntax."""
    found = [name for characters, name in _LOOKALIKES.items() if any(each in text for each in characters)]
    return f" (It has {' and '.join(found)}, which may be the cause: type plain ones.)" if found else ""


def explain_json(error: ValidationError, text: str) -> str:
    return explain(error) + (lookalike_hint(text) if error.errors()[0]["type"] == "json_invalid" else "")


def read_json(path: Path, kind: type[_Record]) -> _Record:
    return _parsed(read_text(path), TypeAdapter(kind), str(path))


def read_versioned(path: Path, kind: type[_Record], newest: int) -> _Record:
    """A JSON file of ours. Its version is read first, since a newer one may fit no model that we know."""
    if (version := read_json(path, _Versioned).version) > newest:
        raise EnvrigError(f"{path} has format {version}, from a newer envrig. Upgrade envrig.")
    return read_json(path, kind)


def write_whole(path: Path, text: str) -> None:
    """A kill leaves the old file or the new one, never a part."""
    with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.resolve().parent) as scratch:
        (draft := Path(scratch) / "draft").write_text(text, encoding="utf-8")
        move_over(draft, path)


def move_over(draft: Path, path: Path) -> None:
    """In one step. A link at `path` stays a link, and the file keeps its mode."""
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path.resolve())


def read_json_lines(path: Path, kind: type[_Record]) -> Iterator[_Record]:
    """An object to a line, or else one array of them."""
    adapter, text = TypeAdapter(kind), read_text(path)
    if text.lstrip().startswith("["):
        yield from _parsed(text, TypeAdapter(list[kind]), str(path))  # type: ignore[valid-type]
        return
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip() == "{":
            raise EnvrigError(f"{path}, line {number}: put each object on one line, or all of them in one [array].")
        if line.strip():
            yield _parsed(line, adapter, f"{path}, line {number}")


def _parsed(text: str, adapter: TypeAdapter[_Record], place: str) -> _Record:
    try:
        return adapter.validate_json(text)
    except ValidationError as error:
        raise EnvrigError(f"{place}: {explain_json(error, text):.600}") from error
