"""Whether a later round got an arm any further. Only training tasks have a say."""

from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from envrig.method.rows import EpisodeRow, Round
from envrig.utils.parquet import scan


def added_something(folder_of: Callable[[str, Round], Path], at: Round, arms: Iterable[str]) -> bool:
    """An arm won a task for the first time, in any wrapper or none, or won more of its baseline than ever before."""
    files = [
        folder_of(stage, Round(at.seed, number)) / f"{EpisodeRow.FILE}.parquet"
        for number in range(1, at.number + 1)
        for stage in ("baseline", "validate", "control")
    ]
    played = pl.concat(scan(file).select("round", "stage", "arm", "task_id", "outcome") for file in files).collect()
    if played.filter(round=at.number, outcome="error").height:
        return True  # an outage is no sign that nothing is left to learn
    wins = played.filter(outcome="success")
    return any(_got_further(wins.filter(pl.col("arm").fill_null(arm) == arm), at.number) for arm in arms)


def _got_further(wins: pl.DataFrame, last: int) -> bool:
    *earlier, latest = (wins.filter(stage="baseline", round=number).height for number in range(1, last + 1))
    return latest > max(earlier) or last in wins.group_by("task_id").agg(pl.min("round"))["round"]
