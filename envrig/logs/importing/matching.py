"""Which imported episode a run is, if any.

Runs that said the same are told apart by their ids and times. Without those, it depends on whether their files hold
the same log: renamed, copied, grown, cut or joined.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count, takewhile
from operator import itemgetter
from pathlib import Path

from envrig.logs.files import plain_name
from envrig.logs.importing.runs import Run
from envrig.results.store.origins import OriginRow, VerdictRow
from envrig.utils.identity import digest

_Key = tuple[str, str]


class _Log:
    """Runs in their order, as a file holds them or as they were imported. `place` stands for the file's path."""

    def __init__(self, place: str | None, keys: Iterable[_Key] = ()) -> None:
        self.place, self.keys = place, list(keys)
        self.counts = Counter(self.keys)

    def add(self, key: _Key) -> None:
        self.keys.append(key)
        self.counts[key] += 1

    def contains(self, other: "_Log") -> bool:
        return all(self.counts[key] >= times for key, times in other.counts.items())

    def starts_with(self, other: "_Log") -> bool:
        return len(other.keys) <= len(self.keys) and self.keys[: len(other.keys)] == other.keys

    def overlaps_start_of(self, other: "_Log") -> bool:
        """Its end is the other's start, as with two exports of the last seven days."""
        if other.keys[0] not in self.counts or self.keys[-1] not in other.counts:
            return False
        starts = (at for at, key in enumerate(self.keys) if key == other.keys[0])
        return any(self.keys[at:] == other.keys[: len(self.keys) - at] for at in starts)

    def repeats(self, known: "_Log", nothing_new: bool) -> bool:
        if self.contains(known):
            return True
        shared = self.counts.keys() & known.counts.keys()
        # What the agent is seen to say more than once is no sign of a copy.
        signs = sum(self.counts[key] == known.counts[key] == 1 for key in shared)
        edited = self.place == known.place and 2 * signs >= len(known.keys)
        excerpt = nothing_new and 2 * signs > sum(self.counts[key] for key in shared)
        return bool(signs) and (edited or excerpt or known.overlaps_start_of(self) or self.overlaps_start_of(known))


class _File(_Log):
    """A file of this import.

    Attributes:
        is_aggregate: All its runs are in other files too, as where a harness writes each run and then all of them.
    """

    def __init__(self, place: str, runs: Sequence[Run], everywhere: Counter[_Key]) -> None:
        super().__init__(place, (run.key for run in runs))
        self.runs = runs
        self.is_aggregate = len(self.counts) > 1 and all(everywhere[key] >= 2 * n for key, n in self.counts.items())
        self._series = runs[0].file.parent / plain_name(runs[0].file)
        self._variety = Counter(key for key, _ in {(run.key, run.verdict.outcome) for run in runs})

    def is_copy_of(self, other: "_File", regraded: bool) -> bool:
        """Side by side, one conversation in common is a second run, unless it looks `regraded`."""
        alike = sum(min(self._variety[key], other._variety[key]) for key in self.counts.keys() & other.counts.keys())
        if self._series == other._series:  # the files of a rotated log follow each other
            return alike > 1 and self.keys == other.keys
        return alike > 1 or regraded or self.is_aggregate or other.is_aggregate


class Matcher:
    """Gives each run its episode's id, and notes that in `origins`.

    Attributes:
        lookalikes: How many new runs say the same as one in another file, with no id or time to tell them apart.
    """

    def __init__(self, home: Path, verdicts: Mapping[str, VerdictRow], origins: dict[str, OriginRow]) -> None:
        self.lookalikes = 0
        self._home, self._verdicts, self._origins = home, verdicts, origins
        self._logs: dict[str, _Log] = {}
        self._alike: dict[_Key, list[str]] = defaultdict(list)
        self._taken: dict[str, _File] = {}
        self._recurring: set[_Key] = set()
        self._next_number: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        self._orphans = {key for key in verdicts if key not in origins or origins[key].log is None}
        self._has_other_orphans = True
        for row in sorted(origins.values(), key=lambda row: row.position):
            self._index(row)

    def match(self, files: Sequence[Sequence[Run]]) -> dict[Run, str]:
        """A superseded run gets an id only if it was imported before."""
        ids = {run: run.content for runs in files for run in runs if run.identified}
        files = [kept for runs in files if (kept := [run for run in runs if not run.identified])]
        self._has_other_orphans = bool(self._orphans - {run.content for runs in files for run in runs})
        graded = Counter((run.key, run.verdict.outcome) for runs in files for run in runs)
        self._recurring = {key for (key, _), times in graded.items() if times > 1}
        everywhere = Counter(run.key for runs in files for run in runs)
        whole = [_File(digest(os.path.relpath(runs[0].file, self._home)), runs, everywhere) for runs in files]
        own = self._continued_logs(whole)
        holders = {name: file for file, name in own.items()}
        self._taken = {key: holders[row.log] for key, row in self._origins.items() if row.log in holders}
        for file in sorted(whole, key=lambda file: (file not in own, -len(file.keys))):
            ids |= self._match_file(file, own.get(file) or digest(file.place, len(self._logs)))
        return ids

    def _continued_logs(self, files: Sequence[_File]) -> dict[_File, str]:
        """The known log that each file is, as it was or grown. The closest fits are settled first."""
        fits = []
        for file in files:
            for name in {str(self._origins[each].log) for each in self._alike.get(file.keys[0], ())}:
                if file.starts_with(log := self._logs[name]):
                    fits.append(((len(log.keys) < len(file.keys), -len(log.keys), log.place != file.place, name), file))
        own: dict[_File, str] = {}
        continued = set()
        for (*_, name), file in sorted(fits, key=itemgetter(0)):
            if file not in own and name not in continued:
                own[file] = name
                continued.add(name)
        return own

    def _match_file(self, file: _File, own: str) -> dict[Run, str]:
        related = {str(self._origins[each].log) for key in file.counts for each in self._alike.get(key, ())}
        nothing_new = all(run.key in self._alike for run in file.runs if not run.superseded)
        repeated = {name for name in related if file.repeats(self._logs[name], nothing_new)}
        is_copy_of = cache(file.is_copy_of)

        def may_be(episode_id: str, run: Run) -> bool:
            if run.stamp or run.exported or self._origins[episode_id].log == own:
                return True
            if not (holder := self._taken.get(episode_id)):
                return self._origins[episode_id].log in repeated
            linked = self._origins[episode_id].log in repeated or holder.is_aggregate or file.is_aggregate
            return linked and is_copy_of(holder, run.key not in self._recurring)

        groups = defaultdict(list)
        for run in file.runs:
            groups[run.key].append(run)
        ids: dict[Run, str] = {}
        for key, group in groups.items():
            elsewhere = self._alike.get(key, [])
            free = sorted((each for each in elsewhere if may_be(each, group[0])), key=partial(self._distance, own))
            distinct = group[-1:] if group[0].unique else group
            ids |= (pairs := self._paired(distinct, free + self._unclaimed(*key)))
            self._orphans.difference_update(pairs.values())
            for run in distinct:
                if run not in ids and not run.superseded:
                    self.lookalikes += len(free) < len(elsewhere)
                    ids[run] = self._new_id(run)
            if group[0].unique and group[-1] in ids:
                ids |= dict.fromkeys(group, ids[group[-1]])
        for run in file.runs:
            if run in ids:
                self._note(run, ids[run], own, file)
        return ids

    def _distance(self, own: str, episode_id: str) -> tuple[bool, int, bool]:
        name = str(self._origins[episode_id].log)
        return name != own, -len(self._logs[name].keys), episode_id in self._taken

    def _unclaimed(self, content: str, stamp: str) -> list[str]:
        """The episodes that said this, and belong to no log yet."""
        found = [content]
        if self._has_other_orphans:  # as where release 0.1 imported two runs that said the same
            found += digest(content, "success"), digest(content, "failure")
            found += takewhile(self._has, (digest(content, number) for number in count(2)))
        origins = (self._origins.get(each) or OriginRow(each) for each in found if each in self._orphans)
        return [row.episode_id for row in origins if row.stamp in (None, stamp)]

    def _paired(self, runs: Sequence[Run], free: Sequence[str]) -> dict[Run, str]:
        """First those that have ended alike. The others have been regraded, or carried on."""
        by_state = defaultdict(list)
        for each in reversed(free):
            by_state[self._state(each)].append(each)
        pairs = {}
        for run in runs:
            if fitting := by_state["superseded" if run.superseded else run.verdict.outcome]:
                pairs[run] = fitting.pop()
        used = set(pairs.values())
        rest = sorted((run for run in runs if run not in pairs), key=lambda run: run.superseded)
        return pairs | dict(zip(rest, (each for each in free if each not in used), strict=False))

    def _state(self, episode_id: str) -> str:
        origin = self._origins.get(episode_id, OriginRow(episode_id))
        return "superseded" if origin.superseded else origin.logged or self._verdicts[episode_id].outcome

    def _has(self, episode_id: str) -> bool:
        return episode_id in self._verdicts or episode_id in self._origins

    def _new_id(self, run: Run) -> str:
        key, outcome = run.content, run.verdict.outcome
        if self._has(key) and outcome in ("success", "failure") and outcome != self._state(key):
            key = digest(run.content, outcome)
        while self._has(key):
            key = digest(run.content, next(self._next_number[run.content]))
        self._origins[key] = OriginRow(key, logged=outcome)
        return key

    def _note(self, run: Run, episode_id: str, log: str, file: _File) -> None:
        row = self._origins.get(episode_id, OriginRow(episode_id))
        if row.log is None:
            row = replace(row, content=run.content, stamp=run.stamp, log=log, place=file.place, position=run.number)
            self._index(row)
        self._origins[episode_id] = replace(row, superseded=True) if run.superseded else row
        self._taken.setdefault(episode_id, file)

    def _index(self, row: OriginRow) -> None:
        if row.log is not None:
            key = str(row.content), str(row.stamp)
            self._alike[key].append(row.episode_id)
            if row.log not in self._logs:
                self._logs[row.log] = _Log(row.place)
            self._logs[row.log].add(key)
