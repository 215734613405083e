"""Turn files and folders into rows. A bad file, line or episode is named, and the rest is kept."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from envrig.logs.formats.exported import Exported
from envrig.logs.formats.families import FAMILIES, Family, Pieces, family_of
from envrig.logs.formats.spans import holds_spans
from envrig.logs.importing.folders import SUFFIXES, entries_in, may_be_log, plain_name
from envrig.logs.importing.own_exports import OwnExports
from envrig.logs.importing.records import MAX_DOCUMENT_BYTES, records_in
from envrig.logs.importing.reference import Imported, is_bookkeeping, kind_of
from envrig.logs.importing.runs import Run, marks_in
from envrig.method.rows import EpisodeRow
from envrig.results.store.origins import VerdictRow
from envrig.utils.errors import EnvrigError, explain
from envrig.utils.identity import digest
from envrig.utils.masking import masked

MAX_PROBLEMS_KEPT = 20
_UNKNOWN = (
    f"it is no log of {', '.join(sorted({family.name for family in FAMILIES}))}, "
    "and no checkpoint, trace, corpus entry or skill of EnvHarness"
)
Entry = tuple[Imported, Run | None]


@dataclass
class Reader:
    """Reads paths, and notes what it could not use.

    Attributes:
        success_at: The least reward that is a success, if the user gave one.
        own: Knows the store's exports.
        problems: The first few of `problem_count`, and the first of each file.
        passed_over: The files in folders that hold no episode, such as a harness's settings and reports.
    """

    success_at: float | None = None
    own: OwnExports | None = None
    problems: list[str] = field(default_factory=list)
    problem_count: int = 0
    passed_over: list[Path] = field(default_factory=list)
    _runs_in_file: int = 0
    _problems_before_file: int = 0

    def entries(self, paths: Sequence[Path]) -> Iterator[Entry]:
        """Each row, with its run if it is an episode. A file that is reached in two ways is read once.

        An episode's id is here the digest of what was said, which several runs may share.
        """
        files: dict[str, Path] = {}
        for file in sorted((file for path in paths for file in self._files(path)), key=Path.is_symlink):
            files.setdefault(os.path.realpath(file), file)
        named = set(paths)
        return (entry for file in files.values() for entry in self._read(file, file in named))

    def _files(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        files: list[Path] = []
        for each in sorted(entries_in(path, lambda error: self._note(error.filename, str(error.strerror)))):
            (files if may_be_log(each) else self.passed_over).append(each)
        if not files:
            self._note(path, f"it holds no file that ends in {', '.join(SUFFIXES)}")
        return files

    def _read(self, file: Path, named: bool) -> Iterator[Entry]:
        self._runs_in_file, self._problems_before_file = 0, self.problem_count
        used = False
        with self._noting(file):
            for entry in self._entries_in(file, named):
                used = True
                yield entry
        if not (used or named or self.problem_count > self._problems_before_file):
            self.passed_over.append(file)

    def _entries_in(self, file: Path, named: bool) -> Iterator[Entry]:
        pieces, empty = Pieces(), True
        for place, record, problem, bytes_read in records_in(file):
            empty = False
            if problem:
                self._note(place, problem)
                continue
            if bytes_read > MAX_DOCUMENT_BYTES and holds_spans(record):
                raise EnvrigError(f"a file of spans may have {MAX_DOCUMENT_BYTES:,} bytes. Split it between traces")
            for its_place, each in _items(place, record):
                with self._noting(its_place):
                    yield from () if pieces.take(each) else self._entries_of(its_place, each, file, named)
        for place, record in pieces.records(file):
            yield from self._entries_of(place, record, file, named)
        if empty and file.suffix != ".eval" and not _is_rotated(file):
            self._note(file, "it is empty")

    def _entries_of(self, place: str, record: Any, file: Path, named: bool) -> Iterator[Entry]:
        if isinstance(record, dict) and (family := family_of(record)):
            yield from self._episodes(place, family, record, file)
        elif isinstance(record, dict) and (kind := kind_of(record)):
            for row in [masked(row) for row in kind.model_validate(record).rows()]:
                yield row, self._run(row, file, identified=True) if isinstance(row, EpisodeRow) else None
        elif isinstance(record, dict) and is_bookkeeping(record):
            return
        elif named or place != str(file) or plain_name(file).suffix.lower() != ".json":
            self._note(place, _UNKNOWN)

    def _episodes(self, place: str, family: Family, record: dict[str, Any], file: Path) -> Iterator[Entry]:
        for number, one in enumerate(family.split(record), 1):
            with self._noting(place if one is record else f"{place}, episode {number}", f"read as {family.name}: "):
                if not (read := family.read(one, file)):
                    continue
                if isinstance(read, Exported):
                    row = read.row(masked(read.episode()), family.name)
                    run = self._run(row, file, identified=True)
                else:
                    row = read.row(masked(read.episode(self.success_at)), family.name)
                    marks, unique = ([read.attempt], True) if family.name == "otel-genai" else marks_in(one)
                    reward = None if read.verdict or read.error else read.reward
                    run = self._run(row, file, unique=unique, reward=reward, request=read.request())
                    run.stamp = digest(marks) if marks else ""
                run.exported = bool(self.own and self.own.has(one, read))
                yield row, run

    def _run(self, row: EpisodeRow, file: Path, **about: Any) -> Run:
        self._runs_in_file += 1
        verdict = VerdictRow(row.episode_id, row.outcome, row.score, row.error)
        return Run(file, self._runs_in_file, str(row.source), verdict, **about)

    @contextmanager
    def _noting(self, place: object, how: str = "") -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            self._note(place, how + explain(error))
        except (OSError, EnvrigError, ValueError) as error:
            self._note(place, f"{how}{error}")

    def _note(self, place: object, problem: str) -> None:
        if len(self.problems) < MAX_PROBLEMS_KEPT or self.problem_count == self._problems_before_file:
            self.problems.append(f"{place}: {masked(problem):.600}")
        self.problem_count += 1


def _is_rotated(file: Path) -> bool:
    """Then it is no fault that it is empty."""
    name = plain_name(file)
    return any(plain_name(each) == name for each in file.parent.iterdir() if each != file)


def _items(place: str, record: Any) -> list[tuple[str, Any]]:
    """A list is one conversation, or else a record to an item."""
    if not isinstance(record, list):
        return [(place, record)]
    if record and isinstance(record[0], dict) and "role" in record[0]:
        return [(place, {"messages": record})]
    if not any(isinstance(each, dict | list) for each in record):
        return [(place, record)]
    return [found for number, each in enumerate(record, 1) for found in _items(f"{place}, item {number}", each)]
