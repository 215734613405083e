"""Whether a later round got `reshaped` any further. Only training tasks have a say."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from envrig.method.rows import EpisodeRow, Round
from envrig.params import RESHAPED
from envrig.utils.parquet import scan


def added_something(folder_of: Callable[[str, Round], Path], at: Round) -> bool:
    """It won a task for the first time, in any wrapper or none, or won more of its baseline than ever before."""
    files = [
        folder_of(stage, Round(at.seed, number)) / f"{EpisodeRow.FILE}.parquet"
        for number in range(1, at.number + 1)
        for stage in ("baseline", "validate")
    ]
    played = pl.concat(scan(file).select("round", "stage", "arm", "task_id", "outcome") for file in files).collect()
    own = played.filter(pl.col("arm").fill_null(RESHAPED) == RESHAPED)
    if own.filter(round=at.number, outcome="error").height:
        return True  # an outage is no sign that nothing is left to learn
    wins = own.filter(outcome="success")
    if at.number in wins.group_by("task_id").agg(pl.min("round"))["round"]:
        return True
    *earlier, last = (wins.filter(stage="baseline", round=number).height for number in range(1, at.number + 1))
    return last > max(earlier)
