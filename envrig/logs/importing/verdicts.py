"""Which verdict holds, where the logs and the user have given an episode several."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envrig.core import Outcome
from envrig.logs.formats.transcript import is_on_scale
from envrig.logs.importing.result import ImportResult
from envrig.logs.importing.runs import Run
from envrig.results.store.origins import OriginRow, VerdictRow

SCALE_ADVICE = "Give the least reward that is a success with --success-at N"


class Verdicts:
    """The user's verdict holds, and without one the latest that a log gave.

    Attributes:
        later: The verdicts that replace those which the episodes came with.
        changed: The episodes that were given one in this import.
    """

    def __init__(
        self,
        first: dict[str, VerdictRow],
        later: dict[str, VerdictRow],
        origins: dict[str, OriginRow],
        result: ImportResult,
    ) -> None:
        self.later = later
        self.changed: set[str] = set()
        self._first, self._origins, self._result = first, origins, result

    def __getitem__(self, episode_id: str) -> VerdictRow:
        return self.later.get(episode_id) or self._first[episode_id]

    def logged(self, episode_id: str) -> Outcome:
        """What its log says, whatever the user does."""
        origin = self._origins.get(episode_id)
        return (origin and origin.logged) or self._first[episode_id].outcome

    def overrule(self, verdict: VerdictRow) -> None:
        key = verdict.episode_id
        self.later[key] = verdict
        self.changed.add(key)
        self._origins[key] = replace(self._origins.get(key, OriginRow(key)), overruled=verdict.outcome != "unknown")

    def take_from_logs(self, episode_id: str, copies: Sequence[Run], has_threshold: bool) -> None:
        """`copies` are its runs in this import. Without a threshold, an unchanged reward keeps its outcome."""
        origin, now = self._origins.get(episode_id, OriginRow(episode_id)), self[episode_id]
        if origin.log is not None:  # the episode's own log decides, and not an export with an old copy of the verdict
            copies = [run for run in copies if not run.identified]
        if not (graded := [run for run in copies if run.verdict.outcome != "unknown"]):
            return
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
        self._result.disputes.update((latest.file, other) for other in others)

        overruled = origin.overruled
        if overruled is None and now.outcome in ("unknown", verdict.outcome):
            overruled = False
        if overruled is not False:
            self._result.overruled += verdict.outcome not in (now.outcome, origin.logged)
        elif verdict != now:
            self._result.regraded += verdict.outcome != now.outcome
            self.later[episode_id] = verdict
            self.changed.add(episode_id)
        self._origins[episode_id] = replace(origin, logged=verdict.outcome, dispute=dispute, overruled=overruled)


def off_scale(files: Mapping[Path, Sequence[Run]]) -> dict[Path, str]:
    """The files whose rewards cannot be read, each with the reason.

    A reward outside 0 to 1 shows that its log is on another scale, where not even a 1 need be a win. A format's files
    of one episode each count as one log.
    """
    logs: dict[Path | str, list[Run]] = defaultdict(list)
    for file, runs in files.items():
        logs[file if len(runs) > 1 else runs[0].source] += [run for run in runs if run.reward is not None]
    refused: dict[Path, str] = {}
    for runs in logs.values():
        rewards = [run.reward for run in runs if run.reward is not None]
        if not all(map(is_on_scale, rewards)):
            reason = f"the rewards go from {min(rewards):g} to {max(rewards):g}, and not from 0 to 1. {SCALE_ADVICE}"
            refused |= dict.fromkeys((run.file for run in runs), reason)
    return refused
