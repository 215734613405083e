"""The wrappers that a run tried, with their evidence, and what a person decides on them."""

import textwrap
from collections.abc import Sequence
from functools import cache

import polars as pl
from pydantic import TypeAdapter

from envrig.core import Episode
from envrig.experiment import layout
from envrig.experiment.commands.views import changes_view, layers_view
from envrig.experiment.commands.withdraw import withdraw_rejected
from envrig.experiment.rejections import episodes_of
from envrig.experiment.reviews import Review, add_reviews, load_reviews
from envrig.method.prechecks.effects import makes_a_difference
from envrig.method.rows import EpisodeRow, Round, WrapperRow
from envrig.utils.errors import EnvrigError, suggest
from envrig.utils.parquet import read_rows, scan


def reviewable() -> list[WrapperRow]:
    """The wrappers whose rollouts could be mined."""
    files = layout.stage_files("validate", WrapperRow.FILE)
    if not files:
        raise EnvrigError("there is nothing to review yet. Start with: envrig run")
    rows = [row for file in files for row in read_rows(file, WrapperRow)]
    return [row for row in rows if row.status in ("accepted", "rejected") and row.rollouts]


def named(rows: Sequence[WrapperRow], ids: Sequence[str]) -> list[WrapperRow]:
    """An id may be cut short."""
    found = []
    for wanted in ids:
        fitting = [row for row in rows if row.wrapper_id.startswith(wanted)]
        if len(fitting) != 1:
            hint = "Give more of its id." if fitting else suggest(wanted, [row.wrapper_id for row in rows[:20]])
            raise EnvrigError(f"'{wanted}' names {len(fitting)} of the wrappers that can be reviewed. {hint}")
        found += fitting
    return found


def waiting(rows: Sequence[WrapperRow], rejected_too: bool) -> list[WrapperRow]:
    decided = load_reviews(layout.reviews_path())
    return [row for row in rows if row.wrapper_id not in decided and (rejected_too or row.status == "accepted")]


def record(approved: Sequence[WrapperRow], rejected: Sequence[WrapperRow], note: str) -> None:
    """A rejection also withdraws a promoted bank that was mined from the wrapper."""
    episodes = episodes_of([row.wrapper_id for row in rejected])
    decisions = {row.wrapper_id: Review(decision="approved", note=note) for row in approved}
    for row in rejected:
        decisions[row.wrapper_id] = Review(decision="rejected", note=note, episodes=episodes.get(row.wrapper_id, ()))
    add_reviews(layout.reviews_path(), decisions)
    if rejected:
        withdraw_rejected()


def evidence_for(row: WrapperRow) -> str:
    """The wrapper, how it did, and an episode that it changed."""
    assert row.seed is not None and row.round is not None
    at = Round(row.seed, row.round)
    before = _episodes("baseline", at).filter(pl.col("task_id") == row.task_id, pl.col("outcome") != "error")
    records = _episodes("validate", at).filter(pl.col("wrapper_id") == row.wrapper_id)["record"]
    episodes = [TypeAdapter(Episode).validate_json(text) for text in records]
    shown = max(episodes, key=lambda each: (each.graded and makes_a_difference(each), each.won))
    lines = [
        f"task:      {row.task_id}: {textwrap.shorten(shown.goal, 300)}",
        f"weakness:  {row.weakness}",
        f"expected:  {row.expected}",
        f"unwrapped: {(before['outcome'] == 'success').sum()} of {len(before)} rollouts won",
        f"wrapped:   {row.status}; {row.reason}",
    ]
    measure = [f"measure\n{textwrap.indent(row.measure.strip(), '    ')}"] if row.measure else []
    return "\n".join([*lines, "", layers_view(row.layers), *measure, "", changes_view(shown)])


@cache
def _episodes(stage: str, at: Round) -> pl.DataFrame:
    return scan(layout.round_folder(stage, at) / f"{EpisodeRow.FILE}.parquet").collect()
