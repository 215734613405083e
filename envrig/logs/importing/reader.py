"""Turn files and folders into rows. A bad file, line or episode is named, and the rest is kept."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from envrig.logs.files import MAX_DOCUMENT_BYTES, SUFFIXES, is_rotated, may_be_log, plain_name, records_in, walk
from envrig.logs.formats import exported
from envrig.logs.formats.base import LogFormat, NoEpisodeError, Record
from envrig.logs.formats.registry import FORMATS, format_of, format_of_event
from envrig.logs.formats.spans import Span, holds_spans, spans_in
from envrig.logs.formats.verdict_files import side_files
from envrig.logs.importing import envharness
from envrig.logs.importing.own_exports import OwnExports
from envrig.logs.importing.result import MAX_PROBLEMS_SHOWN, ImportResult
from envrig.logs.importing.runs import Run, stamp_of
from envrig.method.rows import EpisodeRow
from envrig.results.store.origins import VerdictRow
from envrig.utils.errors import EnvrigError, explain
from envrig.utils.masking import masked

_UNKNOWN = (
    f"it is no log of {', '.join(sorted(each.name for each in FORMATS))}, "
    "and no checkpoint, trace, corpus entry or skill of EnvHarness"
)
_NO_LOG = "are no logs of a known format"
Entry = tuple[envharness.Imported, Run | None]


class Reader:
    """Reads paths, and notes in `result` what it could not use.

    Args:
        success_at: The least reward that is a success, if the user gave one.
        store: The store whose own exports are to be recognised.
    """

    def __init__(self, result: ImportResult, success_at: float | None = None, store: Path | None = None) -> None:
        self._result, self._success_at = result, success_at
        self._own = OwnExports(store) if store and store.exists() else None
        self._runs_in_file = self._problems_before_file = 0
        self._why_unused, self._unknown = _NO_LOG, list[str]()

    def entries(self, paths: Sequence[Path]) -> Iterator[Entry]:
        """Each row, with its run if it is an episode. A file that is reached in two ways is read once.

        An episode's id is here the digest of what was said, which several runs may share.
        """
        files: dict[str, Path] = {}
        for file in sorted((file for path in paths for file in self._files(path)), key=Path.is_symlink):
            files.setdefault(os.path.realpath(file), file)
        named = set(paths)
        for file in files.values():
            self._runs_in_file, self._problems_before_file = 0, self._result.problem_count
            self._why_unused, self._unknown = _NO_LOG, []
            used = False
            with self._noting(file):
                for entry in self._read_file(file, file in named):
                    used = True
                    yield entry
            if self._unknown:
                more = f" The same holds for {len(self._unknown) - 1:,} more of its records." * bool(self._unknown[1:])
                self._note(self._unknown[0], f"{_UNKNOWN}{'.' * bool(more)}{more}")
            if not (used or self._file_has_problem):
                self._result.ignored_files[file] = self._why_unused

    def _files(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        found = sorted(walk(path, lambda error: self._note(error.filename, str(error.strerror))))
        self._result.ignored_files |= dict.fromkeys(filterfalse(may_be_log, found), _NO_LOG)
        if not (files := list(filter(may_be_log, found))):
            self._note(path, f"it holds no file that ends in {', '.join(SUFFIXES)}")
        beside = side_files(files)
        self._result.ignored_files |= dict.fromkeys(
            sorted(beside), "belong to a Harbor trial, whose trajectory is read"
        )
        return [file for file in files if file not in beside]

    def _read_file(self, file: Path, named: bool) -> Iterator[Entry]:
        # Loose messages, events, and the spans of a trace, make an episode only together.
        messages: list[Record] = []
        runs: dict[str, tuple[LogFormat, list[Record]]] = {}
        traces: dict[str, list[Span]] = defaultdict(list)
        empty, has_gap, was_bad = True, False, False
        for found in records_in(file):
            # A last line that is bad was being written. Any other leaves a hole in the run.
            empty, has_gap, was_bad = False, has_gap or was_bad, bool(found.problem)
            if found.problem:
                self._note(found.place, found.problem)
                continue
            if found.bytes_read > MAX_DOCUMENT_BYTES and (runs or holds_spans(found.record)):
                raise EnvrigError(
                    f"a file of spans or events may have {MAX_DOCUMENT_BYTES:,} bytes. Split it between runs"
                )
            for place, record in _items(found.place, found.record):
                whole = place.rpartition(", item ")[0] or str(file)
                if whole in runs and (other := _other_format(record, runs[whole][0])):
                    raise EnvrigError(f"it joins logs of {runs[whole][0].name} and {other.name}. Keep them apart")
                with self._noting(place):
                    if not isinstance(record, dict):
                        self._add_unknown(place, file, named)
                    elif whole in runs:
                        runs[whole][1].append(record)
                    elif "role" in record and not format_of(record):
                        messages.append(record)
                    elif holds_spans(record):
                        for span in spans_in(record):
                            traces[span.trace_id].append(span)
                    elif "messages" not in record and (log_format := format_of_event(record)):
                        runs[whole] = log_format, [record]
                    else:
                        yield from self._read_record(place, record, file, named)
        if (messages or runs) and (has_gap or self._unknown):
            raise EnvrigError(
                "its records make a run together, and one of them cannot be read. Mend or remove that one"
            )
        if messages:
            yield from self._read_record(str(file), {"messages": messages}, file, named)
        for whole, (log_format, events) in runs.items():
            yield from self._read_episodes(whole, log_format, {"events": events}, file)
        for trace_id, spans in traces.items():
            yield from self._read_record(f"{file}, trace {trace_id:.40}", {"trace": tuple(spans)}, file, named)
        if empty and file.suffix != ".eval" and not is_rotated(file):
            self._note(file, "it is empty")
        self._why_unused = "are empty" if empty else self._why_unused

    def _read_record(self, place: str, fields: Record, file: Path, named: bool) -> Iterator[Entry]:
        if exported.recognises(fields):
            with self._noting(place, "read as atif: "):
                about, episode = exported.read(fields)
                row = exported.row_of(about, episode)
                is_own = bool(self._own and self._own.has_episode(about, episode))
                yield row, self._run(row, file, identified=True, exported=is_own)
        elif log_format := format_of(fields):
            yield from self._read_episodes(place, log_format, fields, file)
        elif envharness.is_bookkeeping(fields):
            return
        elif kind := envharness.kind_of(fields):
            for each in [masked(each) for each in kind.model_validate(fields).rows()]:
                yield each, self._run(each, file, identified=True) if isinstance(each, EpisodeRow) else None
        else:
            self._add_unknown(place, file, named)

    def _add_unknown(self, place: str, file: Path, named: bool) -> None:
        """A whole JSON file of another kind that merely lies in a folder is no problem."""
        if named or place != str(file) or plain_name(file).suffix.lower() != ".json":
            self._unknown.append(place)

    def _read_episodes(self, place: str, log_format: LogFormat, record: Record, file: Path) -> Iterator[Entry]:
        for number, one in enumerate(log_format.split(record), 1):
            its_place = place if one is record else f"{place}, episode {number}"
            with self._noting(its_place, f"read as {log_format.name}: "):
                transcript = log_format.read(one, file)
                row = transcript.row(log_format.name, self._success_at)
                run = self._run(row, file)
                run.stamp, run.unique = stamp_of(one, transcript.run_id)
                run.reward = None if transcript.verdict or transcript.error else transcript.reward
                run.request, run.may_grow = transcript.request(), transcript.may_grow and run.unique
                run.exported = bool(self._own and self._own.has_chat(one, transcript))
                yield row, run

    def _run(self, row: EpisodeRow, file: Path, identified: bool = False, exported: bool = False) -> Run:
        self._runs_in_file += 1
        verdict = VerdictRow(row.episode_id, row.outcome, row.score, row.error)
        return Run(file, self._runs_in_file, str(row.source), verdict, identified=identified, exported=exported)

    @contextmanager
    def _noting(self, place: object, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except NoEpisodeError as why:
            self._why_unused = str(why)
        except ValidationError as error:
            self._note(place, prefix + explain(error))
        except (OSError, EnvrigError, ValueError) as error:
            self._note(place, f"{prefix}{error}")

    def _note(self, place: object, problem: str) -> None:
        if len(self._result.problems) < MAX_PROBLEMS_SHOWN or not self._file_has_problem:
            self._result.problems.append(f"{place}: {masked(problem):.600}")
        self._result.problem_count += 1

    @property
    def _file_has_problem(self) -> bool:
        return self._result.problem_count > self._problems_before_file


def _other_format(record: Any, run_format: LogFormat) -> LogFormat | None:
    """A format passes over events that it does not know, and so would drop another's log unseen."""
    if not isinstance(record, dict):
        return None
    found = format_of_event(record) or (None if "type" in record else format_of(record))
    return None if found is run_format else found


def _items(place: str, record: Any) -> list[tuple[str, Any]]:
    """A list is one conversation, or else a record to an item."""
    if not isinstance(record, list):
        return [(place, record)]
    if record and isinstance(record[0], dict) and "role" in record[0]:
        return [(place, {"messages": record})]
    if not any(isinstance(each, dict | list) for each in record):
        return [(place, record)]
    return [found for number, each in enumerate(record, 1) for found in _items(f"{place}, item {number}", each)]
