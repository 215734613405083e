"""What makes a wrapper worth keeping. Code decides that, from rollouts."""

from collections.abc import Sequence
from dataclasses import dataclass

from envrig.core.records import Episode
from envrig.roles import Ruling


@dataclass(frozen=True)
class Signal:
    """Keeps a wrapper that changed something, is solvable and is not trivial: it gave a win beside a loss."""

    rollouts: int

    def judge(self, episodes: Sequence[Episode]) -> tuple[Ruling, str]:
        graded = [episode for episode in episodes if episode.graded]
        wins = sum(episode.won for episode in graded)
        tally = f"{wins} of {len(graded)} rollouts won"
        if any(map(_was_handed_a_win, graded)):
            return "cheating", "a task was won before the agent acted"
        if len(graded) < len(episodes) and not 0 < wins < len(graded):
            error = next(episode.error for episode in episodes if episode.error)
            return "broken", f"{len(episodes) - len(graded)} of {len(episodes)} rollouts ended in an error: {error}"
        if not any(episode.changed for episode in graded):
            return "unchanged", f"it changed nothing: {tally}"
        if wins == 0:
            return "unsolved", f"not shown to be solvable: {tally}"
        if wins == len(graded):
            return "trivial", f"trivial: {tally}"
        return "accepted", tally


def _was_handed_a_win(episode: Episode) -> bool:
    acted_in = {step.part for step in episode.own_steps}
    return any(won and part not in acted_in for part, won in enumerate(episode.parts_won))


OBJECTIVES = {"signal": Signal}
