"""The records and workbooks of both layouts, and the cells that a record's `answer_position` means."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from openpyxl.utils import column_index_from_string
from pydantic import BaseModel

from envrig import EnvrigError
from envrig.utils.textfiles import read_json

# The id inside a name is not always the task's, and a blank may stand before the suffix.
_WORKBOOK = re.compile(r"(?:(\d+)_.*_)?(?:(init|initial|input)|golden|answer) *\.xlsx", re.IGNORECASE)
_CELLS = re.compile(r"([A-Z]{0,3})(\d*)(?::([A-Z]{0,3})(\d*))?")
_ALL = 2**31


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


class Area(NamedTuple):
    sheet: str
    rows: range
    columns: range


def areas_of(position: str, answer_sheet: str | None, sheets: Sequence[str]) -> list[Area]:
    """However it was typed. A range without a sheet lies on `answer_sheet` if that names one, or else on the first."""
    by_name = {_normalize(sheet).lower(): sheet for sheet in sheets} | {_normalize(sheet): sheet for sheet in sheets}

    def known(name: str) -> str | None:
        return by_name.get(_normalize(name)) or by_name.get(_normalize(name).lower())

    areas = []
    for part in _split_ranges(position):
        *names, cells = part.split("!")
        sheet = next(filter(None, map(known, names[::-1])), None) if names else known(answer_sheet or "") or sheets[0]
        if sheet is None or (bounds := _bounds(cells)) is None:
            raise EnvrigError(f"its answer_position names no cells of the answer workbook: {part!r}")
        areas.append(Area(sheet, *bounds))
    if not areas:
        raise EnvrigError("its answer_position is empty.")
    return areas


def _normalize(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip("' ").replace("''", "'")


def _split_ranges(position: str) -> Iterator[str]:
    """Cut at the commas that end a range, and not at those in a sheet's name."""
    part = ""
    for piece in position.split(","):
        part += piece
        in_quotes = "!" not in part and part.count("'") % 2
        if not in_quotes and _bounds(part.rpartition("!")[2]):
            yield part
            part = ""
        elif part.strip():
            part += ","
    if part.strip():
        yield part


def _bounds(cells: str) -> tuple[range, range] | None:
    if not (found := _CELLS.fullmatch(re.sub(r"[\s$]", "", _normalize(cells)).upper())):
        return None
    left, top, right, bottom = found.groups()
    if right is None:
        right, bottom = (left, top) if left and top else ("", "")
    if not (left or top) or not (right or bottom):
        return None
    rows = sorted((int(top or 1), int(bottom or _ALL)))
    columns = sorted(map(column_index_from_string, (left, right or left))) if left else [1, _ALL]
    return range(rows[0], rows[1] + 1), range(columns[0], columns[1] + 1)
