"""A store of what a run has so far: the files of its finished stages, and a log of the present one."""

import logging
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json, to_json

from envrig.core import Episode
from envrig.core.calls import Call
from envrig.experiment import layout
from envrig.experiment.status import finished_stages
from envrig.experiment.store_sources import store_sources
from envrig.method.rows import CallRow, EpisodeRow, episode_row
from envrig.method.steps import StepRow, step_rows
from envrig.results.store.build import build_store
from envrig.results.store.imports import imports_folder
from envrig.results.store.results import UNFINISHED
from envrig.runner.journal import Journal
from envrig.utils.parquet import write_rows
from envrig.utils.textfiles import write_whole

logger = logging.getLogger(__name__)
_EPISODE = TypeAdapter(Episode)
_PLACE = "stage", "seed", "round", "arm", "split", "wrapper_id", "retry", "skill_ids", "key"


class Head(BaseModel):
    """The log's first line. `run` is the row of `runs`, and `has_new_work` speaks of the stages before."""

    stage: str
    round: int
    seeds: list[int]
    run: dict[str, Any]
    has_new_work: bool = False


class PlayedLog:
    """Where each of a stage's episodes and calls belongs. The journal has their content, but for errors."""

    def __init__(self, head: Head) -> None:
        self.head = head.model_copy(update={"has_new_work": _has_new_work(*earlier) if (earlier := _read()) else False})
        self._unwritten: list[bytes] = []
        layout.PLAYED.parent.mkdir(exist_ok=True)
        write_whole(layout.PLAYED, self.head.model_dump_json() + "\n")

    def add_episode(self, row: EpisodeRow, is_new: bool) -> None:
        record = _EPISODE.dump_json(row.record).decode() if row.retry else None
        place = {name: getattr(row, name) for name in _PLACE}
        self._unwritten.append(to_json({"is_new": is_new, "place": place, "record": record}) + b"\n")

    def add_call(self, call: Call, is_new: bool) -> None:
        self._unwritten.append(to_json({"is_new": is_new, "call": (call.reply.call_id, call.endpoint)}) + b"\n")

    def flush(self) -> None:
        lines, self._unwritten = self._unwritten, []
        with layout.PLAYED.open("ab") as file:
            file.writelines(lines)


@contextmanager
def current_store(with_imports: bool = True) -> Iterator[Path]:
    """The last finished run's, unless another has done new work since."""
    if not (found := _read()) or (layout.STORE.is_file() and not _has_new_work(*found)):
        yield layout.STORE
        return
    head, lines = found
    if with_imports:
        last = f" The last finished run is in --store {layout.STORE}." * layout.STORE.is_file()
        logger.info(
            "This run is at the stage %s, so it has episodes and calls, and no results yet.%s", head.stage, last
        )
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch) / layout.STORE.name
        if with_imports and layout.STORE.is_file():
            shutil.copyfile(layout.STORE, store)  # for the user's own tables
        if with_imports and imports_folder(layout.STORE).is_dir():
            shutil.copytree(imports_folder(layout.STORE), imports_folder(store))
        sources = store_sources(finished_stages(head.stage, head.round, head.seeds))
        for kind, rows in _rows(head, lines).items():
            write_rows(file := Path(scratch) / f"{kind.FILE}.parquet", kind, rows)
            sources.setdefault(kind.FILE, []).append(file)
        build_store(store, sources, head.run | {"params": head.run["params"] | {UNFINISHED: head.stage}}, {})
        yield store


def _read() -> tuple[Head, list[dict[str, Any]]] | None:
    try:
        head, *lines, _ = layout.PLAYED.read_bytes().split(b"\n")  # the last may be half written
        return Head.model_validate_json(head), list(map(from_json, lines))
    except (FileNotFoundError, ValueError):
        return None


def _has_new_work(head: Head, lines: Iterable[dict[str, Any]]) -> bool:
    return head.has_new_work or any(line["is_new"] for line in lines)


def _rows(head: Head, lines: Iterable[dict[str, Any]]) -> dict[Any, list[Any]]:
    rows: dict[Any, list[Any]] = defaultdict(list)
    with closing(Journal(layout.journal_path())) as journal:
        for line in lines:
            if "call" in line and (call := journal.get_call(*line["call"])):
                rows[CallRow].append(CallRow(call.reply.call_id, head.stage, None, head.round, call.reply.tokens, call))
            elif "place" in line and (record := line["record"] or journal.get(line["place"]["key"])):
                rows[EpisodeRow].append(episode_row(episode := _EPISODE.validate_json(record), **line["place"]))
                rows[StepRow] += step_rows(episode)
    return rows
