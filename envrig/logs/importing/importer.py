"""Add what is new in some logs to a store."""

import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from envrig.logs.importing.batches import Batches
from envrig.logs.importing.matching import Matcher
from envrig.logs.importing.reader import Reader
from envrig.logs.importing.result import ImportResult
from envrig.logs.importing.runs import Run, mark_superseded
from envrig.logs.importing.verdicts import Verdicts, off_scale
from envrig.logs.importing.verdicts_csv import CsvRow, match_verdicts, read_verdicts
from envrig.method.rows import EpisodeRow, SkillRow, WrapperRow
from envrig.results.store.imports import refresh_imports, whole_imports
from envrig.results.store.origins import OriginRow, VerdictRow
from envrig.results.store.restoring import kept_columns, kept_rows, logged_verdicts
from envrig.utils.errors import EnvrigError
from envrig.utils.parquet import write_rows


def import_logs(
    paths: Sequence[Path], store: Path, verdicts: Path | None = None, success_at: float | None = None
) -> ImportResult:
    """Import files and folders, and then a CSV file of verdicts. What cannot be used is named in the result."""
    if not (paths or verdicts):
        raise EnvrigError("name the logs to import, or give verdicts for earlier ones with --verdicts FILE.csv.")
    if sheet := next((path for path in paths if path.suffix.lower() == ".csv"), None):
        raise EnvrigError(f"{sheet} is no log. If it holds verdicts, put --verdicts before it.")
    if success_at is not None and not math.isfinite(success_at):
        raise EnvrigError(f"--success-at takes the least reward that is a success, not {success_at}.")
    if missing := next((path for path in paths if not path.exists()), None):
        raise EnvrigError(f"{missing} does not exist.")
    csv_rows = read_verdicts(verdicts, success_at) if verdicts else []
    result = ImportResult()
    with (
        whole_imports(store) as folder,
        tempfile.TemporaryDirectory(dir=folder.resolve().parent, prefix=".importing-") as scratch,
    ):
        importer = _Importer(folder, Path(scratch), success_at, result)
        episode_ids = importer.add_logs(paths, store)
        importer.add_verdicts(csv_rows, episode_ids)
        result.outcomes.update(importer.verdicts[key].outcome for key in episode_ids)
        if csv_rows or importer.found_any or not (result.problems or result.ignored_files):
            importer.save()
            refresh_imports(store)
            result.saved = True
    return result


class _Episode(NamedTuple):
    task_id: str
    wrapper_id: str | None
    steps: int


class _Importer:
    """The store's folder of imports, while rows are added to it. Hold its lock."""

    def __init__(self, folder: Path, scratch: Path, success_at: float | None, result: ImportResult) -> None:
        self._folder, self._scratch, self._success_at, self._result = folder, scratch, success_at, result
        self._first = logged_verdicts(folder)  # of each stored episode, the verdict that it came with
        later = kept_rows(folder, VerdictRow)
        self._old_origins = kept_rows(folder, OriginRow)
        # Without a note of who replaced a verdict, it may have been the user.
        self._origins = {key: OriginRow(key, overruled=None) for key in self._first if key in later}
        self._origins |= {key: row for key, row in self._old_origins.items() if key in self._first or row.superseded}
        columns = kept_columns(folder, EpisodeRow.FILE, "episode_id", *_Episode._fields)
        self._episodes = {key: _Episode(*rest) for key, *rest in columns}
        self._wrappers, self._skills = kept_rows(folder, WrapperRow), kept_rows(folder, SkillRow)
        self._batches = Batches(scratch)
        self._new: set[str] = set()
        self.verdicts = Verdicts(self._first, later, self._origins, result)
        self.found_any = False

    def add_logs(self, paths: Sequence[Path], store: Path) -> set[str]:
        """The ids of the episodes in these logs, new or not."""
        files = self._without_off_scale(self._read(paths, store))
        self.found_any |= bool(files)
        mark_superseded(files)
        matcher = Matcher(self._folder.parent, self._first, self._origins)
        ids = {run: key for run, key in matcher.match(files).items() if not (run.superseded or self._superseded(key))}
        self._read_again({run: key for run, key in ids.items() if key not in self._first})
        self._keep_longest({run.stamp for run in ids if run.may_grow})
        ids = {run: key for run, key in ids.items() if not self._superseded(key)}
        copies = defaultdict(list)
        for run, key in ids.items():
            copies[key].append(run)
        for key, runs in copies.items():
            self.verdicts.take_from_logs(key, runs, has_threshold=self._success_at is not None)
        self._result.added["episodes"] = len(self._new)
        self._result.repeats += len(ids) - len(self._new)
        self._result.lookalikes = matcher.lookalikes
        self._result.superseded = sum(run.superseded for runs in files for run in runs)
        return set(copies)

    def add_verdicts(self, rows: Sequence[CsvRow], in_logs: set[str]) -> None:
        tasks = {key: episode.task_id for key, episode in self._episodes.items() if not self._superseded(key)}
        errored = {key for key in tasks if self.verdicts.logged(key) == "error"}
        verdicts, self._result.verdict_problems = match_verdicts(rows, tasks, in_logs, errored)
        self._result.verdicts_taken = len(verdicts)
        for verdict in verdicts:
            self.verdicts.overrule(verdict)

    def save(self) -> None:
        self._batches.move_to(self._folder / "episodes")
        wrapper_of = {key: episode.wrapper_id for key, episode in self._episodes.items() if not self._superseded(key)}
        played = Counter(wrapper_of.values())
        won = Counter(wrapper_of[key] for key in wrapper_of if self.verdicts[key].outcome == "success")
        wrappers = (replace(row, rollouts=played[key], successes=won[key]) for key, row in self._wrappers.items())
        write_rows(self._folder / f"{WrapperRow.FILE}.parquet", WrapperRow, wrappers)
        write_rows(self._folder / f"{SkillRow.FILE}.parquet", SkillRow, self._skills.values())
        write_rows(self._folder / f"{OriginRow.FILE}.parquet", OriginRow, map(self._revised, self._origins.values()))
        write_rows(self._folder / f"{VerdictRow.FILE}.parquet", VerdictRow, self.verdicts.later.values())

    def _read(self, paths: Sequence[Path], store: Path) -> dict[Path, list[Run]]:
        """What was never said before is added at once. Any other run is read again, if it turns out to be new."""
        files: dict[Path, list[Run]] = defaultdict(list)
        for row, run in Reader(self._result, self._success_at, store).entries(paths):
            # A log of bare messages can be its own export word for word, and is then counted like any other.
            if run and run.exported and (run.identified or run.content not in self._first):
                self.found_any = True
                self._result.repeats += 1
            elif isinstance(row, EpisodeRow) and run:
                files[run.file].append(run)
                if not (run.request or run.content in self._first or run.content in self._origins):
                    self._add_episode(row)
                    self._origins[run.content] = OriginRow(run.content, stamp=None if run.identified else run.stamp)
            elif isinstance(row, WrapperRow):
                self._add_wrapper(row)
            elif isinstance(row, SkillRow):
                self._add_skill(row)
        return files

    def _without_off_scale(self, files: Mapping[Path, list[Run]]) -> list[list[Run]]:
        """If a file is refused, all that was added is taken back. The other files' episodes are then read again."""
        refused = off_scale(files) if self._success_at is None else {}
        if refused:
            for key in self._new:
                del self._episodes[key], self._first[key], self._origins[key]
            self._new, self._batches = set(), Batches(self._scratch)
        for reason in dict.fromkeys(refused.values()):
            names = ", ".join(str(file) for file in refused if refused[file] == reason)
            self._result.problems.append(f"{names}: {reason}")
            self._result.problem_count += 1
        return [runs for file, runs in files.items() if file not in refused]

    def _keep_longest(self, stamps: set[str]) -> None:
        """A session that has gone on since it was imported, or that two files hold up to different points."""
        copies = defaultdict(list)
        for key, row in self._origins.items() if stamps else ():
            if row.stamp in stamps and key in self._episodes and not row.superseded:
                copies[row.stamp].append(key)
        for keys in copies.values():
            for key in sorted(keys, key=lambda key: (self._episodes[key].steps, key in self._new, key))[:-1]:
                self._origins[key] = replace(self._origins[key], superseded=True)
                self._new.discard(key)
                self._result.grown += 1

    def _read_again(self, missing: Mapping[Run, str]) -> None:
        wanted = {(run.file, run.number, run.content): key for run, key in missing.items()}
        for row, run in Reader(ImportResult(), self._success_at).entries(sorted({run.file for run in missing})):
            key = run and wanted.get((run.file, run.number, run.content))
            if key and key not in self._first and isinstance(row, EpisodeRow):
                self._add_episode(replace(row, episode_id=key, record=replace(row.record, id=key)))
        if changed := next((run.file for run, key in missing.items() if key not in self._first), None):
            raise EnvrigError(f"{changed} was rewritten while it was read, so nothing was imported. Try again.")

    def _add_episode(self, row: EpisodeRow) -> None:
        self._new.add(row.episode_id)
        self._episodes[row.episode_id] = _Episode(row.task_id, row.wrapper_id, row.steps)
        self._first[row.episode_id] = VerdictRow(row.episode_id, row.outcome, row.score, row.error)
        self._batches.add(row)

    def _add_wrapper(self, row: WrapperRow) -> None:
        """A wrapper that is met again has the flaws of both."""
        self.found_any = True
        self._result.added["wrappers"] += row.wrapper_id not in self._wrappers
        old = self._wrappers.get(row.wrapper_id, row)
        merged = replace(old, expected=old.expected or row.expected)
        if flaws := {flaw for each in (old, row) if each.status == "flagged" for flaw in each.reason.split("; ")}:
            merged = replace(merged, status="flagged", reason="; ".join(sorted(flaws)))
        self._wrappers[row.wrapper_id] = merged
        if row.status == "flagged":
            self._result.flagged.setdefault(row.wrapper_id, row)

    def _add_skill(self, row: SkillRow) -> None:
        """A skill that is met again has the sources of both."""
        self.found_any = True
        self._result.added["skills"] += row.skill_id not in self._skills
        old = self._skills.get(row.skill_id, row)
        sources = tuple(sorted({*old.skill.sources, *row.skill.sources}))
        self._skills[row.skill_id] = replace(old, skill=replace(old.skill, sources=sources))

    def _superseded(self, episode_id: str) -> bool:
        return episode_id in self._origins and self._origins[episode_id].superseded

    def _revised(self, row: OriginRow) -> OriginRow:
        unchanged = row == self._old_origins.get(row.episode_id) and row.episode_id not in self.verdicts.changed
        return row if unchanged else replace(row, revision=row.revision + 1)
