"""Add what is new in some logs to the folder of imports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from envrig.logs.importing.batches import Batches
from envrig.logs.importing.files import Reader
from envrig.logs.importing.grades import Grades
from envrig.logs.importing.matching import Matcher
from envrig.logs.importing.runs import Run, mark_superseded
from envrig.logs.importing.scales import off_scale
from envrig.method.rows import EpisodeRow, SkillRow, WrapperRow
from envrig.results.store.origins import OriginRow, VerdictRow
from envrig.results.store.restoring import kept_columns, kept_rows, logged_verdicts
from envrig.utils.errors import EnvrigError
from envrig.utils.parquet import write_rows

_Row = TypeVar("_Row", SkillRow, WrapperRow, VerdictRow, OriginRow)


class Known(NamedTuple):
    task_id: str
    wrapper_id: str | None


class Imports:
    """The folder of imports, while rows are added to it. Hold its lock.

    Attributes:
        met: The ids of the episodes that were offered, new or not.
        offered: Whether the logs held anything.
        refused: The files whose rewards are on an unknown scale, each with the reason.
        flagged: The wrappers with flaws among those offered.
    """

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._first = logged_verdicts(folder)
        later = kept_rows(folder, VerdictRow)
        self._kept_origins = kept_rows(folder, OriginRow)
        # Without a note of who replaced a verdict, it may have been the user.
        replaced = (row for key, row in self._first.items() if key in later)
        self._origins = {row.episode_id: OriginRow(row.episode_id, overruled=None) for row in replaced}
        self._origins |= {key: row for key, row in self._kept_origins.items() if key in self._first or row.superseded}
        columns = kept_columns(folder, EpisodeRow.FILE, "episode_id", *Known._fields)
        self._episodes = {key: Known(*rest) for key, *rest in columns}
        self._wrappers, self._skills = kept_rows(folder, WrapperRow), kept_rows(folder, SkillRow)
        self._batches = Batches(scratch)
        self._new: set[str] = set()
        self.grades = Grades(self._first, later, self._origins)
        self.added = Counter(episodes=0, wrappers=0, skills=0)
        self.met: set[str] = set()
        self.offered = False
        self.repeats = self.lookalikes = self.superseded = 0
        self.refused: dict[Path, str] = {}
        self.flagged: dict[str, WrapperRow] = {}

    @property
    def episodes(self) -> dict[str, Known]:
        superseded = {key for key, row in self._origins.items() if row.superseded}
        return {key: known for key, known in self._episodes.items() if key not in superseded}

    def read(self, reader: Reader, paths: Sequence[Path]) -> None:
        """What was never said before is kept at once. Any other run is read again, if it turns out to be new."""
        files: dict[Path, list[Run]] = defaultdict(list)
        for row, run in reader.entries(paths):
            # A log of bare messages can be its own export word for word, and is then counted like any other.
            if run and run.exported and (run.identified or run.content not in self._first):
                self.offered = True
                self.repeats += 1
            elif isinstance(row, EpisodeRow) and run:
                files[run.file].append(run)
                if not (run.request or run.content in self._first or run.content in self._origins):
                    self._add_episode(row)
                    self._origins[run.content] = OriginRow(run.content, stamp=None if run.identified else run.stamp)
            elif isinstance(row, WrapperRow):
                self._add_wrapper(row)
            elif isinstance(row, SkillRow):
                self._add_skill(row)
        if reader.success_at is None and (refused := off_scale(files)):
            self.refused = refused
            self._take_back()
        usable = [runs for file, runs in files.items() if file not in self.refused]
        self.offered |= bool(usable)
        mark_superseded(usable)
        matcher = Matcher(self._folder.parent, self._first, self._origins)
        ids = {run: key for run, key in matcher.match(usable).items() if not run.superseded}
        ids = {run: key for run, key in ids.items() if not self._origins.get(key, OriginRow(key)).superseded}
        self._read_again(reader.success_at, {run: key for run, key in ids.items() if key not in self._first})
        copies = defaultdict(list)
        for run, key in ids.items():
            copies[key].append(run)
        for key, runs in copies.items():
            # An export has an old copy of the verdict, where the episode's own log has the say.
            logged = key in self._origins and self._origins[key].log is not None
            own = [run for run in runs if not (logged and run.identified)]
            self.grades.take(key, own, has_threshold=reader.success_at is not None)
        self.met, self.added["episodes"] = set(copies), len(self._new)
        self.repeats += len(ids) - len(self._new)
        self.lookalikes = matcher.lookalikes
        self.superseded = sum(run.superseded for runs in usable for run in runs)

    def save(self) -> None:
        self._batches.move_to(self._folder / "episodes")
        episodes = self.episodes
        played = Counter(each.wrapper_id for each in episodes.values())
        won = Counter(each.wrapper_id for key, each in episodes.items() if self.grades[key].outcome == "success")
        self._write(
            WrapperRow, (replace(row, rollouts=played[key], successes=won[key]) for key, row in self._wrappers.items())
        )
        self._write(SkillRow, self._skills.values())
        self._write(OriginRow, map(self._revised, self._origins.values()))
        self._write(VerdictRow, self.grades.later.values())

    def _revised(self, row: OriginRow) -> OriginRow:
        unchanged = row == self._kept_origins.get(row.episode_id) and row.episode_id not in self.grades.touched
        return row if unchanged else replace(row, revision=row.revision + 1)

    def _add_episode(self, row: EpisodeRow) -> None:
        self._new.add(row.episode_id)
        self._episodes[row.episode_id] = Known(row.task_id, row.wrapper_id)
        self._first[row.episode_id] = VerdictRow(row.episode_id, row.outcome, row.score, row.error)
        self._batches.add(row)

    def _take_back(self) -> None:
        for key in self._new:
            del self._episodes[key], self._first[key], self._origins[key]
        self._new, self._batches = set(), Batches(self._scratch)

    def _read_again(self, success_at: float | None, lacking: Mapping[Run, str]) -> None:
        wanted = {(run.file, run.number, run.content): key for run, key in lacking.items()}
        for row, run in Reader(success_at).entries(sorted({run.file for run in lacking})):
            key = run and wanted.get((run.file, run.number, run.content))
            if key and key not in self._first and isinstance(row, EpisodeRow):
                self._add_episode(replace(row, episode_id=key, record=replace(row.record, id=key)))
        if changed := next((run.file for run, key in lacking.items() if key not in self._first), None):
            raise EnvrigError(f"{changed} was rewritten while it was read, so nothing was imported. Try again.")

    def _add_wrapper(self, row: WrapperRow) -> None:
        self.offered = True
        self.added["wrappers"] += row.wrapper_id not in self._wrappers
        self._wrappers[row.wrapper_id] = _with_all_flaws(self._wrappers.get(row.wrapper_id, row), row)
        if row.status == "flagged":
            self.flagged.setdefault(row.wrapper_id, row)

    def _add_skill(self, row: SkillRow) -> None:
        self.offered = True
        self.added["skills"] += row.skill_id not in self._skills
        self._skills[row.skill_id] = _with_all_sources(self._skills.get(row.skill_id, row), row)

    def _write(self, kind: type[_Row], rows: Iterable[_Row]) -> None:
        write_rows(self._folder / f"{kind.FILE}.parquet", kind, rows)


def _with_all_flaws(kept: WrapperRow, new: WrapperRow) -> WrapperRow:
    flaws = {flaw for row in (kept, new) if row.status == "flagged" for flaw in row.reason.split("; ")}
    joined = replace(kept, expected=kept.expected or new.expected)
    return replace(joined, status="flagged", reason="; ".join(sorted(flaws))) if flaws else joined


def _with_all_sources(kept: SkillRow, new: SkillRow) -> SkillRow:
    return replace(kept, skill=replace(kept.skill, sources=tuple(sorted({*kept.skill.sources, *new.skill.sources}))))
