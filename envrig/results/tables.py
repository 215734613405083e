"""Print the answer to a query. Stored text stays text, in a terminal and in a spreadsheet."""

import csv
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from envrig.results.store.query import Answer, unique_names
from envrig.utils.masking import Secrets
from envrig.utils.texts import map_texts, printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def wide_console() -> Console:
    """Fits a terminal, and never wraps a line that goes to a file or a pipe."""
    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 100_000)


def plain_table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def as_text(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    table = plain_table(*headers)
    for row in rows:
        table.add_row(*row)
    with (
        console := Console(
            highlight=False, markup=False, emoji=False, width=100_000, color_system=None, force_jupyter=False
        )
    ).capture() as shown:
        console.print(table)
    return shown.get()


def dollars(usd: float | None) -> str:
    """A small sum keeps two digits, and so never reads as nothing."""
    if usd is None or math.isnan(usd):
        return "unknown"
    return f"${usd:,.{max(2, 1 - math.floor(math.log10(usd))) if 0 < usd < 0.01 else 2}f}" if usd else "$0"


def print_table(answer: Answer) -> None:
    answer, table = _masked(answer), plain_table()
    for column in answer.columns:
        table.add_column(_cell(column), overflow="fold")
    for row in answer.rows:
        table.add_row(*map(_cell, row))
    wide_console().print(table)


def print_csv(answer: Answer) -> None:
    answer, writer = _masked(answer), csv.writer(sys.stdout, lineterminator="\n")
    for row in (answer.columns, *answer.rows):
        writer.writerow(_csv_text(value) if isinstance(value, str) else value for value in row)


def print_json(answer: Answer) -> None:
    answer = _masked(answer)
    keys = unique_names(answer.columns)
    rows = [dict(zip(keys, row, strict=True)) for row in answer.rows]
    print(to_json(rows, indent=2, inf_nan_mode="null", bytes_mode="base64").decode())


def _masked(answer: Answer) -> Answer:
    """Imports and runs mask what they store, but a store may be older than that, or than a key's variable."""
    texts: list[dict[str, str]] = []

    def note(text: str, name: str) -> str:
        texts.append({name: text})
        return text

    map_texts(answer, note)  # the texts alone, since a row may hold what is no JSON
    return Secrets(texts).hide(answer)


def _csv_text(text: str) -> str:
    spelt_out = "\r\n".join(map(printable, text.split("\r\n")))
    return f"'{spelt_out}" if text.startswith(_FORMULA_STARTS) else spelt_out


def _cell(value: Any) -> Text:
    if value is None:
        return Text("NULL", style="dim")
    text = str(round(value, 4) if isinstance(value, float) and abs(value) >= 0.001 else value)
    return Text(printable(text))
