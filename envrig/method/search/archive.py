"""Where to start the next rollout: an archive of the states that the agent has reached, as in Go-Explore."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from envrig.core import Action, Episode, Step
from envrig.utils.identity import digest

_WORD = re.compile(r"[^\W\d_]{3,}")
_GOAL_WORD = 3  # what each word of the goal adds to the worth of a command, which is 1 without any
_DECAY = 0.8
_MAX_START = 3  # times the step limit
MAX_STAGE = 1000  # actions, which is all that a Stage takes


@dataclass
class _Cell:
    """States count as one if the same kinds of command led to them, and the same are listed there."""

    way: list[Action]
    promise: float
    chosen: int = 0


def path_of(episode: Episode) -> list[Step]:
    """The steps that reached the environment, those of Stages included."""
    return [step for step in episode.steps if step.env_action and step.env_observation and step.part == 0]


def actions_of(episode: Episode) -> list[Action]:
    return [step.env_action for step in path_of(episode) if step.env_action]


@dataclass
class Archive:
    """One task's cells, each with the shortest known way to it. It is plain data, so that a checkpoint can hold it."""

    goal: str
    max_steps: int
    cells: dict[str, _Cell] = field(default_factory=dict)

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for key, found in self._cells_in(episode):
                known = self.cells.setdefault(key, found)
                known.way = min(known.way, found.way, key=len)

    def next_start(self) -> list[Action]:
        """The way to the most promising cell. A cell promises less each time that it is chosen."""
        if not self.cells:
            return []
        cell = max(self.cells.values(), key=lambda cell: (cell.promise * _DECAY**cell.chosen, -len(cell.way)))
        cell.chosen += 1
        return cell.way

    def _cells_in(self, episode: Episode) -> Iterator[tuple[str, _Cell]]:
        """More kinds of command promise more, as do the goal's words in them, and partial credit from the verifier."""
        steps, actions, done = path_of(episode), actions_of(episode), set[tuple[str, ...]]()
        for count, step in enumerate(steps[: min(_MAX_START * self.max_steps, MAX_STAGE)], 1):
            assert step.env_observation
            if not (step.env_observation.error or step.env_observation.done):
                done.add(_kind(str(step.env_action), self.goal))
                listed = {_kind(command, self.goal) for command in step.env_observation.actions or ()}
                is_last = count >= len(steps) - (episode.ending == "done")
                score = float(episode.verdict.score if is_last and episode.verdict else 0)
                promise = (1 + max(score, 0)) * sum(1 + _GOAL_WORD * len(words) for _, *words in (*done, *listed))
                yield digest(sorted(done), sorted(listed), score), _Cell(actions[:count], promise)


@lru_cache(maxsize=2**14)
def _kind(command: str, goal: str) -> tuple[str, ...]:
    """A command's verb or tool, and which of the goal's words follow it."""
    verb, _, rest = command.lower().replace("(", " ").partition(" ")
    return verb, *sorted(set(_WORD.findall(goal.lower())).intersection(_WORD.findall(rest)))
