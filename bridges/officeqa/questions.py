"""The user's file of questions."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from envrig.utils.errors import EnvrigError
from envrig.utils.textfiles import read_json, read_text

_MAX_BYTES = 20_000_000
_NEEDED = ("uid", "question", "answer")
# What a spreadsheet program makes of a long number, of "March 1977", and of what it takes for a formula.
_MANGLED = re.compile(r"-?\d([.,]\d+)?E[+-]\d+|(\d\d?-)?[A-Z][a-z]{2}(-\d\d)|\d\d?-[A-Z][a-z]{2}|#[A-Z/0]+[?!]")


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
