"""Which imported episode a run is, if any.

Runs that said the same are told apart by their ids and times. Without those, it depends on whether their files hold
the same log: renamed, copied, grown, cut or joined.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from envrig.identity import digest
from envrig.importing.runs import Run
from envrig.store.origins import OriginRow, VerdictRow

_Key = tuple[str, str]


class _Log:
    """Runs in their order, as a file holds them or as they were imported."""

    def __init__(self, place: str | None, keys: Sequence[_Key] = ()) -> None:
        self.place, self.keys, self.counts = place, list(keys), Counter(keys)

    def add(self, key: _Key) -> None:
        self.keys.append(key)
        self.counts[key] += 1

    def holds(self, other: "_Log") -> bool:
        return all(self.counts[key] >= times for key, times in other.counts.items())

    def runs_into(self, other: "_Log") -> bool:
        """Its end is the other's start, as with two exports of the last seven days."""
        if other.keys[0] not in self.counts or self.keys[-1] not in other.counts:
            return False
        starts = (at for at, key in enumerate(self.keys) if key == other.keys[0])
        return any(self.keys[at:] == other.keys[: len(self.keys) - at] for at in starts)

    def repeats(self, known: "_Log", nothing_new: bool) -> bool:
        if self.holds(known):
            return True
        shared = self.counts.keys() & known.counts.keys()
        # What the agent is seen to say more than once is no sign of a copy.
        signs = sum(self.counts[key] == known.counts[key] == 1 for key in shared)
        edited = self.place == known.place and 2 * signs >= len(known.keys)
        excerpt = nothing_new and 2 * signs > sum(self.counts[key] for key in shared)
        return bool(signs) and (edited or excerpt or known.runs_into(self) or self.runs_into(known))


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
        self._taken: set[str] = set()
        self._recurring: set[_Key] = set()
        self._next_number: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        for row in sorted(origins.values(), key=lambda row: row.position):
            self._index(row)

    def match(self, files: Sequence[Sequence[Run]]) -> dict[Run, str]:
        """A superseded run gets an id only if it was imported before."""
        ids = {run: run.content for runs in files for run in runs if run.identified}
        files = [kept for runs in files if (kept := [run for run in runs if not run.identified])]
        graded = Counter((run.key, run.verdict.outcome) for runs in files for run in runs)
        self._recurring = {key for (key, _), times in graded.items() if times > 1}
        places = {log.place for log in self._logs.values()}
        for runs in sorted(files, key=lambda runs: (-len(runs), self._place(runs) not in places)):
            ids |= self._match_file(runs)
        return ids

    def _place(self, runs: Sequence[Run]) -> str:
        return digest(os.path.relpath(runs[0].file, self._home))

    def _match_file(self, runs: Sequence[Run]) -> dict[Run, str]:
        file = _Log(self._place(runs), [run.key for run in runs])
        related = {str(self._origins[each].log) for key in file.counts for each in self._alike.get(key, ())}
        nothing_new = all(run.key in self._alike for run in runs if not run.superseded)
        repeated = {name for name in related if file.repeats(self._logs[name], nothing_new)}
        same = (name for name in sorted(repeated) if self._logs[name].place == file.place)
        own = next((name for name in same if file.holds(self._logs[name])), digest(file.place, len(self._logs)))
        groups = defaultdict(list)
        for run in runs:
            groups[run.key].append(run)
        variety = Counter[str | None]()
        for key, group in groups.items():
            for log in {self._origins[each].log for each in self._alike.get(key, ())}:
                variety[log] += len({run.verdict.outcome for run in group})

        ids: dict[Run, str] = {}
        for key, group in groups.items():
            elsewhere = self._alike.get(key, [])
            certain = group[0].stamp or group[0].exported
            free = [each for each in elsewhere if certain or self._origins[each].log in repeated]
            # Side by side, one conversation in common is a second run, unless it looks regraded.
            if not certain and key in self._recurring:
                free = [each for each in free if each not in self._taken or variety[self._origins[each].log] > 1]
            free.sort(key=lambda each: self._distance(each, file))
            distinct = group[-1:] if group[0].unique else group
            ids |= self._paired(distinct, free + self._unclaimed(*key))
            for run in distinct:
                if run not in ids and not run.superseded:
                    self.lookalikes += len(free) < len(elsewhere)
                    ids[run] = self._new_id(run)
            if group[0].unique and group[-1] in ids:
                ids |= dict.fromkeys(group, ids[group[-1]])
        for run in runs:
            if run in ids:
                self._note(run, ids[run], own, file.place)
        return ids

    def _distance(self, episode_id: str, file: _Log) -> tuple[int, bool, bool]:
        log = self._logs[str(self._origins[episode_id].log)]
        return -len(log.keys), episode_id in self._taken, log.place != file.place

    def _unclaimed(self, content: str, stamp: str) -> list[str]:
        """The episodes that said this, and belong to no log yet."""
        found = [each for each in (content, digest(content, "success"), digest(content, "failure")) if self._has(each)]
        for number in count(2):
            if not self._has(numbered := digest(content, number)):
                break
            found.append(numbered)
        origins = (self._origins.get(each, OriginRow(each)) for each in found)
        return [row.episode_id for row in origins if row.log is None and row.stamp in (None, stamp)]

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

    def _note(self, run: Run, episode_id: str, log: str, place: str | None) -> None:
        row = self._origins.get(episode_id, OriginRow(episode_id))
        if row.log is None:
            row = replace(row, content=run.content, stamp=run.stamp, log=log, place=place, position=run.number)
            self._index(row)
        self._origins[episode_id] = replace(row, superseded=True) if run.superseded else row
        self._taken.add(episode_id)

    def _index(self, row: OriginRow) -> None:
        if row.log is not None:
            key = str(row.content), str(row.stamp)
            self._alike[key].append(row.episode_id)
            if row.log not in self._logs:
                self._logs[row.log] = _Log(row.place)
            self._logs[row.log].add(key)
