"""What an import remembers of each run that it reads, until it has read them all."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envrig.logs.formats.transcript import Request
from envrig.results.store.origins import VerdictRow
from envrig.utils.identity import digest

_TIMES = frozenset({"timestamp", "created", "created_at", "start_time", "started_at", "execution_time"})
_RUN_IDS = frozenset({"id", "uuid", "request_id", "trace_id"})
# Not the parts that a grader writes, which change while the run stays the same.
_CONTAINERS = frozenset(
    {"messages", "traj", "trajectory", "steps", "tool_calls", "extra", "metadata", "request", "response", "output"}
)
_STAMP_KEYS = _TIMES | _RUN_IDS | _CONTAINERS | {"call_id", "tool_call_id"}
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|[0-9a-f]{4}-[0-9a-f]{12}")


@dataclass(slots=True, eq=False)
class Run:
    """One episode in one file.

    Attributes:
        number: Its place among the file's episodes.
        verdict: Under the digest of what was said, which is the id of the first run to say that.
        stamp: A digest of the ids and times in its record. Empty if it has none.
        unique: The record has a random id for the run, so that two equal ones are one run even in one file.
        identified: The record gives the episode's id itself.
        exported: The record is what an export of this store would hold.
        reward: The number that its verdict is from, if it is from one.
        request: Set for one request of a conversation, which a later one may continue.
        superseded: A later one does.
        may_grow: Of the runs with its stamp, only the longest counts.
    """

    file: Path
    number: int
    source: str
    verdict: VerdictRow
    stamp: str = ""
    unique: bool = False
    identified: bool = False
    exported: bool = False
    reward: float | None = None
    request: Request | None = None
    superseded: bool = False
    may_grow: bool = False

    @property
    def content(self) -> str:
        return self.verdict.episode_id

    @property
    def key(self) -> tuple[str, str]:
        return self.content, self.stamp


def stamp_of(record: dict[str, Any], run_id: str | None) -> tuple[str, bool]:
    """A digest of the ids and times that tell a run from one that said the same, and whether it has a random id."""
    if run_id is not None:
        return digest([run_id]), True
    if not record.keys() & {"object", "task_id"}:  # then `id` names the task
        record = record | {"id": None}
    found = sorted(_ids_and_times(record))
    return digest(found) if found else "", any(_is_random(record.get(name)) for name in _RUN_IDS)


def _is_random(value: object) -> bool:
    return isinstance(value, str) and len(value) >= 16 and bool(_RANDOM.search(value[:200]))


def _ids_and_times(record: dict[str, Any]) -> Iterator[str]:
    pending: list[Any] = [record]
    while pending:
        part = pending.pop()
        for name in _STAMP_KEYS.intersection(part) if isinstance(part, dict) else ():
            value = part[name]
            if name in _CONTAINERS:
                pending += value if isinstance(value, list) else [value]
            elif value and (name in _TIMES or _is_random(value)):
                yield str(value)


def mark_superseded(files: Sequence[Sequence[Run]]) -> None:
    """Each request supersedes one that it continues: in its own file if it can, so that copies stay apart."""
    unlinked = [run for runs in files for run in _link(runs)]
    _link([run for runs in files for run in runs], only=set(unlinked))


def _link(runs: Sequence[Run], only: set[Run] | None = None) -> list[Run]:
    """Gives those that continue none of the others."""
    open_ends = defaultdict(list)
    for run in reversed(runs):
        if run.request and not run.superseded:
            open_ends[run.request.end].append(run)
    unlinked = []
    for run in runs:
        if run.request and (only is None or run in only):
            waiting = (open_ends.get(end, []) for end in run.request.earlier_ends)
            if found := next((each for each in waiting if each and _may_continue(each[-1], run)), None):
                found.pop().superseded = True
            else:
                unlinked.append(run)
    return unlinked


def _may_continue(earlier: Run, later: Run) -> bool:
    return earlier.verdict.outcome in ("unknown", "error", later.verdict.outcome)
