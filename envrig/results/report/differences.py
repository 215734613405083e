"""The tasks behind each difference between two arms, and for each a win beside a loss."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, product, zip_longest
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from envrig.params.arms import CONTROL
from envrig.results.summary import Figure, Figures

MAX_LISTED, MAX_PAIRS = 200, 300
_SCORED = """SELECT split, arm, task_id, seed, outcome = 'success', episode_id FROM episodes WHERE stage = 'evaluate'
QUALIFY round = max(round) OVER (PARTITION BY arm) AND outcome IN ('success', 'failure') ORDER BY ALL"""
_WAYS = """SELECT episode_id, list(hash(action, observation) ORDER BY t) FROM steps
WHERE episode_id IN (SELECT unnest(?::VARCHAR[])) GROUP BY ALL"""


class _Played(NamedTuple):
    seed: int
    won: bool
    episode_id: str


@dataclass
class Flip:
    """A task that one arm wins more often. Each pair of values has the arm that is subtracted first.

    Attributes:
        parts_at: The first step in which the two episodes differ. None where the page has no room for them.
    """

    task_id: str
    lead: float
    won: tuple[str, ...]
    episodes: tuple[str, str]
    parts_at: int | None = None


@dataclass(frozen=True)
class Difference:
    split: str
    arm: str
    versus: str
    figure: Figure
    better: int
    worse: int
    listed: list[Flip]

    @property
    def key(self) -> str:
        return f"{self.split}.{self.arm}.{self.versus}"


def read_differences(store: DuckDBPyConnection, figures: Figures) -> list[Difference]:
    """Those against the control come first."""
    played: defaultdict[tuple[str, str], defaultdict[str, list[_Played]]] = defaultdict(lambda: defaultdict(list))
    for split, arm, task_id, *rest in store.execute(_SCORED).fetchall():
        played[split, arm][task_id].append(_Played(*rest))
    found = []
    for (split, arm, versus, metric), figure in figures.items():
        if split and arm and versus and metric == "success":
            ours, theirs = played[split, arm], played[split, versus]
            flips = list(filter(None, (_flip(key, theirs[key], ours[key]) for key in ours if key in theirs)))
            flips.sort(key=lambda flip: -abs(flip.lead))
            better, worse = ([flip for flip in flips if side * flip.lead > 0] for side in (1, -1))
            listed = _in_turns([worse, better])[:MAX_LISTED]  # so that a cut leaves both kinds
            found.append(Difference(split, arm, versus, figure, len(better), len(worse), listed))
    found.sort(key=lambda each: each.versus != CONTROL)
    shown = _in_turns([each.listed for each in found])[:MAX_PAIRS]
    ways = dict(store.execute(_WAYS, [[key for flip in shown for key in flip.episodes]]).fetchall())
    for flip in shown:
        one, other = (ways.get(key, []) for key in flip.episodes)
        flip.parts_at = next((t for t, (a, b) in enumerate(zip_longest(one, other)) if a != b), len(one))
    for each in found:
        each.listed.sort(key=lambda flip: (flip.lead > 0, flip.parts_at is None))
    return found


def _flip(task_id: str, before: list[_Played], after: list[_Played]) -> Flip | None:
    wins = [sum(each.won for each in side) for side in (before, after)]
    if not (lead := wins[1] / len(after) - wins[0] / len(before)):
        return None
    pairs = (pair for pair in product(before, after) if (pair[0].won, pair[1].won) == (lead < 0, lead > 0))
    one, other = min(pairs, key=lambda pair: pair[0].seed != pair[1].seed)
    won = tuple(f"{count}/{len(side)}" for count, side in zip(wins, (before, after), strict=True))
    return Flip(task_id, lead, won, (one.episode_id, other.episode_id))


def _in_turns(lists: list[list[Flip]]) -> list[Flip]:
    return list(filter(None, chain.from_iterable(zip_longest(*lists))))
