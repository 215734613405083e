"""Whether two lists of runs are one log, where no id or time says so."""

from collections import Counter
from collections.abc import Iterable, Sequence

from envrig.logs.importing.folders import plain_name
from envrig.logs.importing.runs import Run

Key = tuple[str, str]


class Log:
    """Runs in their order, as a file holds them or as they were imported. `place` stands for the file's path."""

    def __init__(self, place: str | None, keys: Iterable[Key] = ()) -> None:
        self.place, self.keys = place, list(keys)
        self.counts = Counter(self.keys)

    def add(self, key: Key) -> None:
        self.keys.append(key)
        self.counts[key] += 1

    def holds(self, other: "Log") -> bool:
        return all(self.counts[key] >= times for key, times in other.counts.items())

    def starts_with(self, other: "Log") -> bool:
        return len(other.keys) <= len(self.keys) and self.keys[: len(other.keys)] == other.keys

    def runs_into(self, other: "Log") -> bool:
        """Its end is the other's start, as with two exports of the last seven days."""
        if other.keys[0] not in self.counts or self.keys[-1] not in other.counts:
            return False
        starts = (at for at, key in enumerate(self.keys) if key == other.keys[0])
        return any(self.keys[at:] == other.keys[: len(self.keys) - at] for at in starts)

    def repeats(self, known: "Log", nothing_new: bool) -> bool:
        if self.holds(known):
            return True
        shared = self.counts.keys() & known.counts.keys()
        # What the agent is seen to say more than once is no sign of a copy.
        signs = sum(self.counts[key] == known.counts[key] == 1 for key in shared)
        edited = self.place == known.place and 2 * signs >= len(known.keys)
        excerpt = nothing_new and 2 * signs > sum(self.counts[key] for key in shared)
        return bool(signs) and (edited or excerpt or known.runs_into(self) or self.runs_into(known))


class File(Log):
    """A file of this import.

    Attributes:
        gathers: All its runs are in other files too, as where a harness writes each run and then all of them.
    """

    def __init__(self, place: str, runs: Sequence[Run], everywhere: Counter[Key]) -> None:
        super().__init__(place, (run.key for run in runs))
        self.runs = runs
        self.gathers = len(self.counts) > 1 and all(everywhere[key] >= 2 * n for key, n in self.counts.items())
        self._series = runs[0].file.parent / plain_name(runs[0].file)
        self._variety = Counter(key for key, _ in {(run.key, run.verdict.outcome) for run in runs})

    def is_copy_of(self, other: "File", regraded: bool) -> bool:
        """Side by side, one conversation in common is a second run, unless it looks `regraded`."""
        alike = sum(min(self._variety[key], other._variety[key]) for key in self.counts.keys() & other.counts.keys())
        if self._series == other._series:  # the files of a rotated log follow each other
            return alike > 1 and self.keys == other.keys
        return alike > 1 or regraded or self.gathers or other.gathers
