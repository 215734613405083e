"""How far a run or a command has come. The process at work writes it, and any other may read it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import polars as pl
import psutil
from pydantic import BaseModel, ValidationError

from envrig.experiment import layout
from envrig.experiment.locking import is_alive
from envrig.method.rows import CallRow, EpisodeRow, Round
from envrig.results.store.query import query_store
from envrig.results.tables import dollars
from envrig.utils.parquet import scan
from envrig.utils.textfiles import write_whole
from envrig.utils.texts import printable

_TOTALS = """SELECT count(*), count(*) FILTER (outcome = 'success'), count(*) FILTER (outcome = 'error'), calls.*
FROM episodes, (
    SELECT coalesce(sum(tokens), 0), sum(cost), count(*) - count(cost) FROM llm_calls WHERE round NOTNULL
) calls WHERE round NOTNULL GROUP BY ALL"""


class Status(BaseModel):
    """The figures are those of one run or command so far, with the work that it took from the journal.

    Attributes:
        stage: The present one, or the last. For a command such as `eval`, its name. None before any.
        usd: None unless every call has a price.
        reason: Why it stopped, where that is known.
        seconds_left: To the end, at the pace so far. None where that is not known.
    """

    state: Literal["not started", "running", "stopped", "finished"] = "not started"
    stage: str | None = None
    round: int = 1
    episodes: int = 0
    successes: int = 0
    errors: int = 0
    tokens: int = 0
    usd: float | None = None
    seconds_left: float | None = None
    reason: str | None = None

    def plus(self, other: "Status") -> "Status":
        sums: dict[str, float | None] = {
            key: getattr(self, key) + getattr(other, key) for key in ("episodes", "successes", "errors", "tokens")
        }
        costs = [each.usd for each in (self, other) if each.tokens]
        sums["usd"] = sum(filter(None, costs)) if costs and None not in costs else None
        return self.model_copy(update=sums)

    def figures(self) -> str:
        parts = [f"{self.successes:,} won", f"{self.errors:,} error{'s' * (self.errors != 1)}"] * bool(self.episodes)
        parts += [f"{self.tokens:,} tokens", "cost unknown" if self.usd is None else dollars(self.usd)] * bool(
            self.tokens
        )
        if self.seconds_left:
            parts.append(f"about {_duration(self.seconds_left)} to the end")
        return ", ".join(parts)

    def described(self) -> str:
        if self.state == "not started":
            return "Nothing has been played here yet."
        place = f"{self.stage}{f', round {self.round}' * (self.round > 1)}"
        figures = ", ".join(filter(None, (f"{self.episodes:,} episodes", self.figures())))
        why = f"\nWhy: {self.reason}" if self.reason else " Run it again to resume." * (self.state == "stopped")
        return printable(f"{self.state.capitalize()}, at {place}: {figures}.{why}")


class StatusFile(BaseModel):
    """`status` covers the present stage alone.

    Attributes:
        owner: The id and the start time of the process whose end ends the run.
        seeds: Those of a run. Empty for a command.
    """

    status: Status
    owner: tuple[int, float]
    seeds: list[int] = []
    seconds_per_rollout: float | None = None

    @classmethod
    def read(cls, path: Path) -> "StatusFile | None":
        with suppress(FileNotFoundError, ValidationError):  # it is only a view of work that is kept elsewhere
            return cls.model_validate_json(path.read_bytes())
        return None

    def write(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        write_whole(path, self.model_dump_json())

    @property
    def is_running(self) -> bool:
        pid, started = self.owner
        with suppress(psutil.Error):
            return is_alive(pid) and abs(psutil.Process(pid).create_time() - started) < 1
        return False


def finished_stages(stage: str, number: int, seeds: Sequence[int]) -> list[tuple[str, Round]]:
    """Those whose files are up to date while this one is at work."""
    order = [(name, each) for each in range(1, number + 1) for name in layout.PAYING_STAGES]
    return [(name, Round(seed, each)) for name, each in order[: order.index((stage, number))] for seed in seeds]


def mark_run_started() -> None:
    owner = psutil.Process()
    StatusFile(status=Status(state="running", stage="tasks"), owner=(owner.pid, owner.create_time())).write(
        layout.RUN_STATUS
    )


def mark_run_finished() -> None:
    for path in (layout.PLAYED, layout.RUN_STATUS, layout.COMMAND_STATUS):
        path.unlink(missing_ok=True)  # the store has it all


def read_statuses() -> list[Status]:
    """Of an unfinished run and of the last command since, the one at work or else the later first. Or of the store."""
    found = []
    for path in (layout.RUN_STATUS, layout.COMMAND_STATUS):
        with suppress(FileNotFoundError):
            found += [(_of_work(file), path.stat().st_mtime)] if (file := StatusFile.read(path)) else []
    found.sort(key=lambda each: (each[0].state != "running", -each[1]))
    return [status for status, _ in found] or [_of_store(layout.STORE)]


def _of_work(file: StatusFile) -> Status:
    status = file.status
    if status.state == "running" and not file.is_running:
        status = status.model_copy(update={"state": "stopped", "seconds_left": None})
    for stage, at in finished_stages(str(status.stage), status.round, file.seeds) if file.seeds else ():
        status = status.plus(_of_files(layout.round_folder(stage, at)))
    return status


def _of_store(store: Path) -> Status:
    if not (store.is_file() and (rows := query_store(store, _TOTALS).rows)):
        return Status()
    [(episodes, successes, errors, tokens, usd, unpriced)] = rows
    [(last,)] = query_store(store, "SELECT max(round) FROM episodes").rows
    counts = {"episodes": episodes, "successes": successes, "errors": errors, "tokens": tokens}
    return Status(state="finished", stage="report", round=last, usd=None if unpriced else usd, seconds_left=0, **counts)


def _of_files(folder: Path) -> Status:
    played = folder / f"{EpisodeRow.FILE}.parquet"
    outcomes = scan(played).select("outcome").collect()["outcome"].to_list() if played.exists() else []
    cost = pl.col("record").str.json_path_match("$.cost").cast(float)
    is_check = pl.col("record").str.json_path_match("$.role") == "check"  # one reply, which each stage lists
    calls = (
        scan(folder / f"{CallRow.FILE}.parquet").filter(~is_check).unique("call_id").select("tokens", cost).collect()
    )
    tokens, costs = calls.get_columns()
    usd = None if costs.has_nulls() else float(costs.sum())
    won, broke = outcomes.count("success"), outcomes.count("error")
    return Status(episodes=len(outcomes), successes=won, errors=broke, tokens=int(tokens.sum()), usd=usd)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
