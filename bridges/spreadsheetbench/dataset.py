"""The records and workbooks of both layouts."""

import re
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from envrig.utils.errors import EnvrigError
from envrig.utils.textfiles import read_json

# The id inside a name is not always the task's, and a blank may stand before the suffix.
_WORKBOOK = re.compile(r"(?:(\d+)_.*_)?(?:(init|initial|input)|golden|answer) *\.xlsx", re.IGNORECASE)


class Record(BaseModel, coerce_numbers_to_str=True):
    id: str
    instruction: str
    spreadsheet_path: str
    answer_position: str
    answer_sheet: str | None = None
    exclude: str | None = None


class Case(NamedTuple):
    given: Path
    answer: Path


def read_records(data: Path) -> list[Record]:
    if not (file := data / "dataset.json").is_file():
        below = [str(each.parent) for each in sorted(data.glob("*/dataset.json"))]
        raise EnvrigError(f"{data} holds no dataset.json. Set env.data to {' or '.join(below) or 'a folder with one'}.")
    return read_json(file, list[Record])


def cases_in(folder: Path) -> list[Case]:
    given: dict[int, Path] = {}
    answers: dict[int, Path] = {}
    for file in sorted(folder.glob("*")):
        if named := _WORKBOOK.fullmatch(file.name):
            (given if named[2] else answers)[int(named[1] or 1)] = file
    if not given or given.keys() != answers.keys():
        raise EnvrigError(f"{folder.name} lacks an input workbook, or the answer to one.")
    return [Case(given[number], answers[number]) for number in sorted(given)]
