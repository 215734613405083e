"""What an import did."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from envrig.method.rows import WrapperRow

MAX_PROBLEMS_SHOWN = 20


@dataclass
class ImportResult:
    """Each part of the import adds to it as it works.

    Attributes:
        saved: Whether the store was written. It is not if files were given and none of them could be used.
        added: How many episodes, wrappers and skills were new.
        outcomes: Of the episodes in the logs, new or not.
        repeats: How many of those were in the store already.
        lookalikes: How many new runs say the same as one in another file, with no id or time to tell them apart.
        superseded: How many requests are part of a later one's episode.
        grown: How many episodes gave way to a longer log of the same session.
        regraded: How many episodes took another outcome from their logs.
        overruled: How many keep a verdict that is, or may be, the user's, though their logs now say otherwise.
        disputes: For each file whose verdict holds and each that says otherwise, on how many episodes.
        verdicts_taken: How many came from the CSV file.
        verdict_problems: Its rows that could not be used.
        problems: Files, lines and episodes that could not: the first few of `problem_count`, and each file's first.
        ignored_files: Those that hold no episode, such as a harness's settings and reports, each with why.
        flagged: The wrappers with flaws, by id.
    """

    saved: bool = False
    added: Counter[str] = field(default_factory=lambda: Counter(episodes=0, wrappers=0, skills=0))
    outcomes: Counter[str] = field(default_factory=Counter)
    repeats: int = 0
    lookalikes: int = 0
    superseded: int = 0
    grown: int = 0
    regraded: int = 0
    overruled: int = 0
    disputes: Counter[tuple[Path, Path]] = field(default_factory=Counter)
    verdicts_taken: int = 0
    verdict_problems: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    problem_count: int = 0
    ignored_files: dict[Path, str] = field(default_factory=dict)
    flagged: dict[str, WrapperRow] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether everything could be read."""
        return self.saved and not (self.problems or self.verdict_problems)
