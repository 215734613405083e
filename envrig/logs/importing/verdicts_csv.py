"""Outcomes that a user supplies in a CSV file."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from envrig.core import Outcome
from envrig.logs.formats.transcript import by_reward, is_on_scale
from envrig.logs.importing.verdicts import SCALE_ADVICE
from envrig.results.store.origins import VerdictRow
from envrig.utils.errors import EnvrigError
from envrig.utils.textfiles import read_text

_KEYS = ("episode_id", "task_id")
_VALUES = ("outcome", "verdict", "success", "resolved", "reward", "score")
_WORDS: dict[Outcome, str] = {
    "success": "success true yes y pass passed win won resolved correct",
    "failure": "failure false no n fail failed loss lost unresolved incorrect",
    "error": "error",
    "unknown": "unknown",
}
_SCORES = {"success": 1.0, "failure": 0.0}


class CsvRow(NamedTuple):
    place: str
    episode_id: str
    task_id: str
    value: str
    success_at: float | None = None


def read_verdicts(path: Path, success_at: float | None = None) -> list[CsvRow]:
    """The header is the first row that names a key and a value, whichever of , ; and tab parts them."""
    text = read_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise EnvrigError(f"{path}, line {reader.line_num}: {error}. Remove the long column.") from error
        for at, (_, cells) in enumerate(rows):
            names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            if (column := next((name for name in _VALUES if name in names), None)) and set(_KEYS) & set(names):
                given = [
                    _csv_row(f"{path}, line {line}", names, row, column)
                    for line, row in rows[at + 1 :]
                    if any(row) and row != cells
                ]
                return _with_scale(given, path, column, success_at)
    raise EnvrigError(f"{path} needs a header with episode_id or task_id, and one of {', '.join(_VALUES)}.")


def _with_scale(given: list[CsvRow], path: Path, column: str, success_at: float | None) -> list[CsvRow]:
    """In a column such as `success`, 0 and 1 mean no and yes on any scale."""
    numbers = [number for row in given if (number := _number(row.value)) is not None]
    on_scale = all(map(is_on_scale, numbers))
    if success_at is None and not on_scale:
        raise EnvrigError(
            f"{path}: its numbers go from {min(numbers):g} to {max(numbers):g}, not from 0 to 1. {SCALE_ADVICE}."
        )
    scaled = column in ("reward", "score") or not on_scale
    return [row._replace(success_at=success_at) for row in given] if scaled else given


def _number(value: str) -> float | None:
    with suppress(ValueError):
        # A comma is a decimal one, but for 1,000, which may be either.
        if not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", value) and math.isfinite(number := float(value.replace(",", "."))):
            return number
    return None


def _csv_row(place: str, names: list[str], row: list[str], column: str) -> CsvRow:
    cells = dict(zip(names, row, strict=False))
    # With cells to spare, as from an unquoted 0,5, the value is not what was meant.
    value = ",".join(row) if any(row[len(names) :]) else cells.get(column, "")
    return CsvRow(place, cells.get("episode_id", ""), cells.get("task_id", ""), value)


def match_verdicts(
    given: Sequence[CsvRow], tasks: Mapping[str, str], in_logs: Collection[str], errored: Collection[str]
) -> tuple[list[VerdictRow], list[str]]:
    """The verdicts that fit one episode each, and the problems of the other rows.

    Args:
        given: The rows of the file.
        tasks: The task of each imported episode.
        in_logs: The episodes in the logs that came with the file. A task's id is looked for among them first.
        errored: The episodes that a provider or harness broke. Only an episode's own id overrules that.
    """
    of_task = defaultdict(list)
    for episode_id, task_id in tasks.items():
        of_task[task_id].append(episode_id)
    claims, problems = defaultdict(list), []
    for row in given:
        try:
            if row.value:
                episode_id = _episode_of(row, tasks, of_task, in_logs)
                verdict = _verdict(episode_id, row.value, row.success_at)
                if row.episode_id or episode_id not in errored:
                    claims[episode_id].append((row.place, verdict))
        except EnvrigError as error:
            problems.append(f"{row.place}: {error}")
    agreed = {key: rows[0][1] for key, rows in claims.items() if len({verdict for _, verdict in rows}) == 1}
    disputed = [place for key, rows in claims.items() if key not in agreed for place, _ in rows]
    return list(agreed.values()), problems + [
        f"{place}: another row gives its episode another verdict" for place in disputed
    ]


def _episode_of(
    row: CsvRow, tasks: Mapping[str, str], of_task: Mapping[str, list[str]], in_logs: Collection[str]
) -> str:
    if row.episode_id:
        if row.episode_id not in tasks:
            raise EnvrigError(f"no imported episode has the id {row.episode_id!r:.80}")
        return row.episode_id
    if not (found := of_task.get(row.task_id)):
        raise EnvrigError(f"no imported episode has the task_id {row.task_id!r:.80}")
    if len(found := [each for each in found if each in in_logs] or found) > 1:
        raise EnvrigError(f"{len(found)} episodes have the task_id {row.task_id!r:.80}. Give the episode_id instead")
    return found[0]


def _verdict(episode_id: str, value: str, success_at: float | None) -> VerdictRow:
    for outcome, words in _WORDS.items():
        if value.lower() in words.split():
            error = "marked as an error in a file of verdicts" if outcome == "error" else None
            return VerdictRow(episode_id, outcome, _SCORES.get(outcome), error)
    if verdict := by_reward(_number(value), success_at):
        return VerdictRow(episode_id, "success" if verdict.success else "failure", verdict.score)
    raise EnvrigError(f"{value!r:.80} is no verdict. Write success, failure, error, unknown or a number")
