"""Which verdict holds, where the logs and the user have given an episode several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envrig.core import Outcome
from envrig.logs.importing.runs import Run
from envrig.results.store.origins import OriginRow, VerdictRow


class Grades:
    """The user's verdict holds, and without one the latest that a log gave.

    Attributes:
        later: The verdicts that replace those which the episodes came with.
        touched: The episodes that were given one in this import.
        changed: How many episodes took another outcome from their logs.
        held: How many keep a verdict that is, or may be, the user's, though their logs now say otherwise.
        disputes: For each file whose verdict holds and each that says otherwise, on how many episodes.
    """

    def __init__(
        self, first: dict[str, VerdictRow], later: dict[str, VerdictRow], origins: dict[str, OriginRow]
    ) -> None:
        self.later = later
        self.touched: set[str] = set()
        self.changed = self.held = 0
        self.disputes = Counter[tuple[Path, Path]]()
        self._first, self._origins = first, origins

    def __getitem__(self, episode_id: str) -> VerdictRow:
        return self.later.get(episode_id) or self._first[episode_id]

    def logged(self, episode_id: str) -> Outcome:
        """What its log says, whatever the user does."""
        origin = self._origins.get(episode_id)
        return (origin and origin.logged) or self._first[episode_id].outcome

    def overrule(self, verdict: VerdictRow) -> None:
        key = verdict.episode_id
        self.later[key] = verdict
        self.touched.add(key)
        self._origins[key] = replace(self._origins.get(key, OriginRow(key)), overruled=verdict.outcome != "unknown")

    def take(self, episode_id: str, copies: Sequence[Run], has_threshold: bool) -> None:
        """`copies` are its runs in this import. Without a threshold, an unchanged reward keeps its outcome."""
        if not (graded := [run for run in copies if run.verdict.outcome != "unknown"]):
            return
        origin, now = self._origins.get(episode_id, OriginRow(episode_id)), self[episode_id]
        outcomes = sorted(run.verdict.outcome for run in graded)
        dispute = " ".join(outcomes) if outcomes[0] != outcomes[-1] else ""
        if dispute and dispute == origin.dispute:  # settled before, and copying the files may have changed their times
            graded.sort(key=lambda run: run.verdict.outcome == origin.logged)
        elif len(graded) > 1:
            graded.sort(key=lambda run: (run.file.stat().st_mtime_ns, run.number, run.verdict.outcome != now.outcome))
        latest = graded[-1]
        verdict = replace(latest.verdict, episode_id=episode_id)
        if not has_threshold and latest.reward is not None and verdict.score == now.score and not origin.overruled:
            verdict = now
        others = {run.file for run in graded if run.verdict.outcome != verdict.outcome} - {latest.file}
        self.disputes.update((latest.file, other) for other in others)

        overruled = origin.overruled
        if overruled is None and now.outcome in ("unknown", verdict.outcome):
            overruled = False
        if overruled is not False:
            self.held += verdict.outcome not in (now.outcome, origin.logged)
        elif verdict != now:
            self.changed += verdict.outcome != now.outcome
            self.later[episode_id] = verdict
            self.touched.add(episode_id)
        self._origins[episode_id] = replace(origin, logged=verdict.outcome, dispute=dispute, overruled=overruled)
