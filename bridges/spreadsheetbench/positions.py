"""Which cells an `answer_position` means, however it was typed."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from openpyxl.utils import column_index_from_string

from envrig.utils.errors import EnvrigError

_CELLS = re.compile(r"([A-Z]{0,3})(\d*)(?::([A-Z]{0,3})(\d*))?")
_ALL = 2**31


class Area(NamedTuple):
    sheet: str
    rows: range
    columns: range


def areas_of(position: str, answer_sheet: str | None, sheets: Sequence[str]) -> list[Area]:
    """A range without a sheet lies on `answer_sheet` if that names one sheet, and otherwise on the first."""
    by_name = {_tidy(sheet).lower(): sheet for sheet in sheets} | {_tidy(sheet): sheet for sheet in sheets}

    def known(name: str) -> str | None:
        return by_name.get(_tidy(name)) or by_name.get(_tidy(name).lower())

    areas = []
    for part in _parts(position):
        *names, cells = part.split("!")
        sheet = next(filter(None, map(known, names[::-1])), None) if names else known(answer_sheet or "") or sheets[0]
        if sheet is None or (bounds := _bounds(cells)) is None:
            raise EnvrigError(f"its answer_position names no cells of the answer workbook: {part!r}")
        areas.append(Area(sheet, *bounds))
    if not areas:
        raise EnvrigError("its answer_position is empty.")
    return areas


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip("' ").replace("''", "'")


def _parts(position: str) -> Iterator[str]:
    """Cut at the commas that end a range, and not at those in a sheet's name."""
    waiting = ""
    for piece in position.split(","):
        waiting += piece
        in_quotes = "!" not in waiting and waiting.count("'") % 2
        if not in_quotes and _bounds(waiting.rpartition("!")[2]):
            yield waiting
            waiting = ""
        elif waiting.strip():
            waiting += ","
    if waiting.strip():
        yield waiting


def _bounds(cells: str) -> tuple[range, range] | None:
    if not (found := _CELLS.fullmatch(re.sub(r"[\s$]", "", _tidy(cells)).upper())):
        return None
    left, top, right, bottom = found.groups()
    if right is None:
        right, bottom = (left, top) if left and top else ("", "")
    if not (left or top) or not (right or bottom):
        return None
    rows = sorted((int(top or 1), int(bottom or _ALL)))
    columns = sorted(map(column_index_from_string, (left, right or left))) if left else [1, _ALL]
    return range(rows[0], rows[1] + 1), range(columns[0], columns[1] + 1)
