"""Where to start the next rollout: an archive of the states that the agent has reached, as in Go-Explore."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envrig.core import Action, Episode, Step

_WORD = re.compile(r"[^\W\d_]{3,}")
_GOAL_WORD = 3  # what each word of the goal adds to the worth of a command, which is 1 without any
_DECAY = 0.8
_MAX_START = 3  # times the step limit
_MAX_STAGE = 1000  # actions, which is all that a Stage takes

_Kind = tuple[str, frozenset[str]]  # a command's verb or tool, and which of the goal's words follow it


class _Cell(NamedTuple):
    """States count as one if the same kinds of command led to them, and the same are listed there."""

    done: frozenset[_Kind]
    listed: frozenset[_Kind]
    score: float

    @property
    def promise(self) -> float:
        """More kinds of command, the goal's words in them, and any partial credit from the verifier."""
        return (1 + max(self.score, 0)) * sum(1 + _GOAL_WORD * len(words) for _, words in (*self.done, *self.listed))


def path_of(episode: Episode) -> list[Step]:
    """The steps that reached the environment, those of Stages included."""
    return [step for step in episode.steps if step.env_action and step.env_observation and step.part == 0]


def actions_of(episode: Episode) -> list[Action]:
    return [step.env_action for step in path_of(episode) if step.env_action]


class Archive:
    """One task's cells, each with the shortest known way to it."""

    def __init__(self, goal: str, max_steps: int) -> None:
        self._goal = frozenset(_WORD.findall(goal.lower()))
        self._longest = min(_MAX_START * max_steps, _MAX_STAGE)
        self._ways: dict[_Cell, list[Action]] = {}
        self._chosen: Counter[_Cell] = Counter()
        self._added: set[str] = set()
        self._kinds: dict[str, _Kind] = {}

    def next_start(self, episodes: Sequence[Episode]) -> list[Action]:
        """The way to the most promising cell of these episodes. A cell promises less each time that it is chosen."""
        for episode in (each for each in episodes if each.id not in self._added):
            self._added.add(episode.id)
            for cell, way in self._cells_in(episode):
                self._ways[cell] = min(self._ways.get(cell, way), way, key=len)
        if not self._ways:
            return []
        cell = max(self._ways, key=lambda cell: (cell.promise * _DECAY ** self._chosen[cell], -len(self._ways[cell])))
        self._chosen[cell] += 1
        return self._ways[cell]

    def _cells_in(self, episode: Episode) -> Iterator[tuple[_Cell, list[Action]]]:
        steps, actions, done = path_of(episode), actions_of(episode), frozenset[_Kind]()
        for count, step in enumerate(steps[: self._longest], 1):
            assert step.env_observation
            if not (step.env_observation.error or step.env_observation.done):
                done |= {self._kind(str(step.env_action))}
                listed = frozenset(map(self._kind, step.env_observation.actions or ()))
                is_last = count >= len(steps) - (episode.ending == "done")
                yield _Cell(done, listed, episode.verdict.score if is_last and episode.verdict else 0), actions[:count]

    def _kind(self, command: str) -> _Kind:
        if command not in self._kinds:
            verb, _, rest = command.lower().replace("(", " ").partition(" ")
            self._kinds[command] = verb, self._goal.intersection(_WORD.findall(rest))
        return self._kinds[command]
