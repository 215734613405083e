"""Where to start the next rollout: an archive of the states that the agent has reached, as in Go-Explore."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envrig.core import Action, Episode, Step

_WORD = re.compile(r"[^\W\d_]{3,}")
_GOAL_WORD = float(os.environ.get("GW", 3))
_LISTED = float(os.environ.get("LI", 1))
_LEN = float(os.environ.get("LEN", 0))
_DEC = float(os.environ.get("DEC", 0.8))
_CAP = float(os.environ.get("CAP", 3))
_RARE = float(os.environ.get("RARE", 0))

_Kind = tuple[str, frozenset[str]]  # a command's first word, and which of the goal's words follow it


class _Cell(NamedTuple):
    """States count as one if the same kinds of command led to them, and the same are listed there."""

    done: frozenset[_Kind]
    listed: frozenset[_Kind]
    score: float


def path_of(episode: Episode) -> list[Step]:
    """The steps that reached the environment, those of Stages included."""
    return [step for step in episode.steps if step.env_action and step.env_observation and step.part == 0]


def actions_of(episode: Episode) -> list[Action]:
    return [step.env_action for step in path_of(episode) if step.env_action]


class Archive:
    """One task's cells, each with the shortest known way to it."""

    def __init__(self, goal: str, max_steps: int) -> None:
        self._goal = frozenset(_WORD.findall(goal.lower()))
        self._longest = int(_CAP * max_steps)
        self._ways: dict[_Cell, list[Action]] = {}
        self._chosen: Counter[_Cell] = Counter()
        self._added: set[str] = set()
        self._seen: Counter[_Kind] = Counter()

    def _add(self, episode: Episode) -> None:
        kinds = set()
        for cell, way in self._cells_in(episode):
            kinds |= cell.done | cell.listed
            if cell not in self._ways or (
                len(way) > len(self._ways[cell]) if _LEN else len(way) < len(self._ways[cell])
            ):
                self._ways[cell] = way
        self._seen.update(kinds)

    def next_start(self, episodes: Sequence[Episode]) -> list[Action]:
        """The way to the most promising cell, which promises less each time that it is chosen."""
        for episode in episodes:
            if episode.id not in self._added:
                self._added.add(episode.id)
                self._add(episode)
        if not self._ways:
            return []
        cell = max(self._ways, key=lambda cell: (self._promise(cell), -len(self._ways[cell])))
        self._chosen[cell] += 1
        return self._ways[cell]

    def _promise(self, cell: _Cell) -> float:
        def worth(kinds: frozenset[_Kind]) -> float:
            return sum((1 + _GOAL_WORD * len(k[1])) / self._seen[k] ** _RARE for k in sorted(kinds, key=str))

        return (1 + cell.score) * (worth(cell.done) + _LISTED * worth(cell.listed)) * _DEC ** self._chosen[cell]

    def _cells_in(self, episode: Episode) -> Iterator[tuple[_Cell, list[Action]]]:
        steps, done = path_of(episode), frozenset[_Kind]()
        actions = actions_of(episode)
        for count, step in enumerate(steps[: self._longest], 1):
            assert step.env_observation
            if step.env_observation.done:
                return
            if not step.env_observation.error:
                done |= {self._kind(str(step.env_action))}
                listed = frozenset(map(self._kind, step.env_observation.actions or ()))
                is_last = count >= len(steps) - (episode.ending == "done")
                score = episode.verdict.score if is_last and episode.verdict else 0
                yield _Cell(done, listed, max(score, 0)), actions[:count]

    def _kind(self, command: str) -> _Kind:
        first, *rest = _WORD.findall(command.lower()) or [command]
        return command.replace("(", " ").split(" ")[0], self._goal.intersection([first, *rest][1:])
