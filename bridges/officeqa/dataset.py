"""The user's file of questions, and the folder of documents."""

import csv
import io
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from envrig import EnvrigError, ToolError
from envrig.utils.identity import data_digest, digest
from envrig.utils.textfiles import read_json, read_text

_MAX_BYTES = 20_000_000
_NEEDED = ("uid", "question", "answer")
# What a spreadsheet program makes of a long number, of "March 1977", and of what it takes for a formula.
_MANGLED = re.compile(r"-?\d([.,]\d+)?E[+-]\d+|(\d\d?-)?[A-Z][a-z]{2}(-\d\d)|\d\d?-[A-Z][a-z]{2}|#[A-Z/0]+[?!]")
_STAMP = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")


class Question(NamedTuple):
    uid: str
    text: str
    answer: str
    files: tuple[str, ...]


class _Item(BaseModel):
    uid: str


def questions_file(data: Path) -> Path:
    if len(files := sorted(data.glob("*.[cC][sS][vV]")) if data.is_dir() else [data]) != 1:
        raise EnvrigError(f"{data} holds {len(files)} CSV files. Set env.data to the one with the questions.")
    return files[0]


def read_questions(file: Path) -> list[Question]:
    questions = []
    for line, row in _rows(file):
        if empty := [column for column in _NEEDED if not row.get(column)]:
            raise EnvrigError(f"{file}, line {line}: it has no {empty[0]}.")
        if _MANGLED.fullmatch(row["answer"]):
            raise EnvrigError(
                f"{file}, line {line}: a spreadsheet program has rewritten the answer as {row['answer']}. "
                "Use the original file, or import that column as text."
            )
        files = tuple(name.strip() for name in row.get("source_files", "").splitlines() if name.strip())
        questions.append(Question(row["uid"], row["question"], row["answer"], files))
    return questions


def read_splits(folder: Path) -> dict[str, str]:
    names = {"train": "train", "val": "dev", "test": "test"}
    return {
        item.uid: ours for name, ours in names.items() for item in read_json(folder / name / "items.json", list[_Item])
    }


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    reader = csv.reader(io.StringIO(read_text(file, _MAX_BYTES)), strict=True)
    filled = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
    try:
        header = [name.lower().replace(" ", "_") for name in next(filled, [])]
        if missing := [column for column in _NEEDED if column not in header]:
            raise EnvrigError(
                f"{file} has no column {missing[0]}: its first row is {','.join(header)!r:.80}. "
                "It must name the columns, with commas between, not semicolons or tabs."
            )
        for row in filled:
            if any(row[len(header) :]):
                raise EnvrigError(f"{file}, line {reader.line_num}: it has too many cells. Quote those with a comma.")
            yield reader.line_num, dict(zip(header, row, strict=False))
    except csv.Error as error:
        raise EnvrigError(f"{file}, line {reader.line_num}: not CSV with commas between the cells: {error}") from error


class Documents:
    """A folder that the agent may read, and never leave."""

    def __init__(self, folder: Path) -> None:
        root = folder.resolve()
        inside = (path for path in sorted(root.rglob("*")) if path.is_file() and path.resolve().is_relative_to(root))
        # The agent's text only ever picks from this list, and never becomes a path.
        self.files = {path.relative_to(root).as_posix(): path.resolve() for path in inside}
        if not self.files:
            raise EnvrigError(f"there are no documents in {folder}. Name their folder in env.documents.")

    @property
    def version(self) -> str:
        """Any document may decide any question, since the agent can search them all."""
        return digest({name: _cached_digest(path, _STAMP(path.stat())) for name, path in self.files.items()})

    def matching(self, pattern: str) -> list[str]:
        pattern = _require_relative(pattern).removeprefix("**/")
        wanted = (pattern, f"{pattern.rstrip('/')}/*", f"*/{pattern}") if pattern not in ("", ".") else ("*",)
        return [name for name in self.files if name == pattern or any(fnmatch(name, each) for each in wanted)]

    def lines(self, name: str) -> Iterator[tuple[int, str]]:
        if (name := _require_relative(name)) not in self.files:
            raise ToolError(f"The documents folder has no file {name!r:.200}.")
        with self.files[name].open(encoding="utf-8-sig", errors="replace") as stream:
            yield from enumerate((line.rstrip("\n") for line in stream), start=1)


@cache
def _cached_digest(path: Path, stamp: object) -> str:
    """Read once for all the environments of a process, until the file changes."""
    return data_digest(path)


def _require_relative(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in path.split("/") or len(path) > 500:
        raise ToolError("Only paths inside the documents folder are allowed, written from there.")
    return path.removeprefix("./")
