"""Turn files and folders into rows. A bad file, line or episode is named, and the rest is kept."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from envrig.core.records import Episode, Outcome
from envrig.errors import EnvrigError, explain
from envrig.identity import digest
from envrig.importing.logs.families import FAMILIES, Family, Pieces, family_of
from envrig.importing.logs.spans import holds_spans
from envrig.importing.records import LINES_SUFFIXES, MAX_DOCUMENT_BYTES, records_in
from envrig.importing.reference import Imported, is_bookkeeping, kind_of
from envrig.masking import masked, masked_text

_SUFFIXES = (".json", ".traj", ".eval", *LINES_SUFFIXES)
MOST_PROBLEMS_KEPT = 20
_UNKNOWN = (
    f"it is no log of {', '.join(sorted({family.name for family in FAMILIES}))}, "
    "and no checkpoint, trace, corpus entry or skill of EnvHarness"
)


@dataclass
class Reader:
    """Reads paths, and notes what it could not use.

    Attributes:
        problems: The first few of `problem_count`.
        passed_over: The JSON documents in folders that are no logs, such as a harness's settings and reports.
    """

    problems: list[str] = field(default_factory=list)
    problem_count: int = 0
    passed_over: list[Path] = field(default_factory=list)
    _outcomes_in_file: dict[str, Outcome] = field(default_factory=dict)

    def rows(self, paths: Sequence[Path]) -> Iterator[Imported]:
        if missing := next((path for path in paths if not path.exists()), None):
            raise EnvrigError(f"{missing} does not exist.")
        return (row for path in paths for file in self._files(path) for row in self._read(file, file == path))

    def _files(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        files = sorted(each for each in path.rglob("*") if each.suffix.lower() in _SUFFIXES and not each.is_dir())
        if not files:
            self._note(path, f"it holds no file that ends in {', '.join(_SUFFIXES)}")
        return files

    def _read(self, file: Path, named: bool) -> Iterator[Imported]:
        pieces, empty = Pieces(), True
        self._outcomes_in_file.clear()
        with self._noting(file):
            too_large = file.stat().st_size > MAX_DOCUMENT_BYTES
            for place, record, problem in records_in(file):
                empty = False
                if problem:
                    self._note(place, problem)
                    continue
                if too_large and holds_spans(record):
                    raise EnvrigError(f"a file of spans may have {MAX_DOCUMENT_BYTES:,} bytes. Split it between traces")
                for its_place, each in _items(place, record):
                    with self._noting(its_place):
                        yield from () if pieces.take(each) else self._rows_of(its_place, each, file, named)
            for place, record in pieces.records(file):
                yield from self._rows_of(place, record, file, named)
            if empty and file.suffix != ".eval":
                self._note(file, "it is empty")

    def _rows_of(self, place: str, record: Any, file: Path, named: bool) -> Iterator[Imported]:
        if isinstance(record, dict) and (family := family_of(record)):
            yield from self._episodes(place, family, record, file)
        elif isinstance(record, dict) and (kind := kind_of(record)):
            yield from [masked(row) for row in kind.model_validate(record).rows()]
        elif isinstance(record, dict) and is_bookkeeping(record):
            return
        elif named or place != str(file) or file.suffix.lower() != ".json":
            self._note(place, _UNKNOWN)
        else:
            self.passed_over.append(file)

    def _episodes(self, place: str, family: Family, record: dict[str, Any], file: Path) -> Iterator[Imported]:
        for number, one in enumerate(family.split(record), 1):
            with self._noting(place if one is record else f"{place}, episode {number}", f"read as {family.name}: "):
                if transcript := family.read(one, file):
                    yield transcript.row(self._told_apart(masked(transcript.episode())), family.name)

    def _told_apart(self, episode: Episode) -> Episode:
        """An id leaves out the verdict, which may come later. But in one file, a win and a loss are two runs."""
        if episode.graded and self._outcomes_in_file.setdefault(episode.id, episode.outcome) != episode.outcome:
            return replace(episode, id=digest(episode.id, episode.outcome))
        return episode

    @contextmanager
    def _noting(self, place: object, how: str = "") -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            self._note(place, how + explain(error))
        except (OSError, EnvrigError, ValueError) as error:
            self._note(place, f"{how}{error}")

    def _note(self, place: object, problem: str) -> None:
        self.problem_count += 1
        if len(self.problems) < MOST_PROBLEMS_KEPT:
            self.problems.append(f"{place}: {masked_text(problem):.600}")


def _items(place: str, record: Any) -> list[tuple[str, Any]]:
    """A list is one conversation, or else a record to an item."""
    if not isinstance(record, list):
        return [(place, record)]
    if record and isinstance(record[0], dict) and "role" in record[0]:
        return [(place, {"messages": record})]
    if not any(isinstance(each, dict | list) for each in record):
        return [(place, record)]
    return [found for number, each in enumerate(record, 1) for found in _items(f"{place}, item {number}", each)]
