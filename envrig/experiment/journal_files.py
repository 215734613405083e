"""The journal is local. It travels with `dvc push` in the stages' outputs, from which a clone refills its own."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from envrig.experiment import layout
from envrig.experiment.earlier_endpoints import earlier_endpoints
from envrig.experiment.locking import if_free
from envrig.experiment.shell import DVC, call
from envrig.method.rows import CallRow, EpisodeRow
from envrig.runner.journal import Journal, copy_journal
from envrig.runner.requests import load_request
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest
from envrig.utils.parquet import read_rows, scan, write_rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EntryRow:
    """An entry of the journal that is in no file of episodes, such as an answer of a user's designer."""

    FILE: ClassVar = "entries"

    key: str
    record: str


@contextmanager
def open_journal() -> Iterator[Journal]:
    """The folder's journal, with all that the outputs hold."""
    with closing(Journal(layout.journal_path())) as journal:
        _refill(journal)
        if journal.lacks_endpoints():
            journal.set_missing_endpoints(earlier := list(earlier_endpoints()))
            journal.set_missing_costs(earlier)
        yield journal


@contextmanager
def scratch_journal() -> Iterator[None]:
    """Meanwhile a copy stands in for the journal, which even a reader refills and upgrades."""
    with tempfile.TemporaryDirectory() as scratch:
        if (journal := layout.journal_path()).exists():
            copy_journal(journal, Path(scratch) / journal.name)
        token = layout.JOURNAL_COPY.set(Path(scratch) / journal.name)
        try:
            yield
        finally:
            layout.JOURNAL_COPY.reset(token)


def recorded_request(call_id: str) -> dict[str, Any]:
    with open_journal() as journal:
        calls = [journal.get_call(*key) for key in journal.call_keys() if key[0] == call_id]
        for found in calls:
            if found and found.request:
                return load_request(journal, found.request)
    why = "Reported tokens have none, and release 0.1 kept only the last message." if calls else ""
    raise EnvrigError(f"the journal has no request for the call '{call_id}'. {why}".strip())


def write_entries(journal: Journal, folder: Path, keys: Iterable[str]) -> None:
    write_rows(folder / f"{EntryRow.FILE}.parquet", EntryRow, [EntryRow(key, journal.get(key) or "") for key in keys])


def exported_entries() -> set[str]:
    return {
        key for kind in (EpisodeRow, EntryRow) for path in files_named(kind.FILE) for key in _entries_in(path)["key"]
    }


def exported_calls() -> set[tuple[str, str]]:
    endpoint = pl.col("record").str.json_path_match("$.endpoint")
    return {
        row for path in files_named(CallRow.FILE) for row in scan(path).select("call_id", endpoint).collect().rows()
    }


def export_unsaved(journal: Journal, only_with_calls: bool = False) -> bool:
    """Write what no output holds, as after a stopped run or a change of params. Returns whether there was any."""
    calls = [journal.get_call(*key) for key in sorted(set(journal.call_keys()) - exported_calls())]
    keys = [] if only_with_calls and not calls else sorted(set(journal.keys()) - exported_entries())
    if not (calls or keys):
        return False
    rows = [CallRow(each.reply.call_id, "", None, None, each.reply.tokens, each) for each in calls if each]
    folder = layout.REST_OF_JOURNAL / digest(keys, rows)
    write_entries(journal, folder, keys)
    write_rows(folder / f"{CallRow.FILE}.parquet", CallRow, rows)
    return True


@contextmanager
def exporting_unsaved() -> Iterator[None]:
    """Around a run, which may stop halfway or leave earlier replies out of its outputs."""
    try:
        yield
    finally:
        # An error here must not hide the run's own, and the next run writes the same.
        with suppress(EnvrigError, OSError), open_journal() as journal:
            if export_unsaved(journal, only_with_calls=True):
                commit_files()


def commit_files() -> None:
    """Put what was written outside a stage into DVC's cache, so that a push needs no run first. Hold the run's lock."""
    if layout.VERSIONS.exists() and Path(".dvc").is_dir():
        try:
            call(*DVC, "commit", "--force", "tasks")  # that stage always runs, so this cannot mark one as done
        except EnvrigError as error:
            logger.warning("the latest work will be pushed only after the next run, since %s", error)


def commit_files_if_free() -> None:
    """A run that is under way is left alone: it or the next one commits them."""
    with if_free() as is_free:
        if is_free:
            commit_files()


def _refill(journal: Journal) -> None:
    for kind in (EpisodeRow, EntryRow, CallRow):
        states = {path: path.stat() for path in files_named(kind.FILE)}
        marks = {path: f"{path} {state.st_size} {state.st_mtime_ns}" for path, state in states.items()}
        for path in (new := [path for path in marks if not journal.has_loaded(marks[path])]):
            if kind is CallRow:
                journal.put_calls(row.record for row in read_rows(path, CallRow))
            elif missing := [key for key in _entries_in(path)["key"] if key not in journal]:
                journal.put_all(
                    scan(path).filter(pl.col("key").is_in(missing)).select("key", "record").collect().rows()
                )
        if new:
            journal.note_loaded(marks[path] for path in new)


def _entries_in(path: Path) -> pl.DataFrame:
    rows = scan(path)
    return (rows.filter(~pl.col("retry")) if path.stem == EpisodeRow.FILE else rows).select("key").collect()


def files_named(name: str) -> list[Path]:
    return [
        *layout.stage_files("*", name),
        *layout.command_files(name),
        *layout.REST_OF_JOURNAL.glob(f"*/{name}.parquet"),
    ]
