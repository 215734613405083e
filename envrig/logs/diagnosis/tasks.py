"""Benchmarks that number their tasks alike may share a store, and their tasks must not be taken for one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from envrig.core import Episode

_MIN_SHARED = 1 / 3


class _Task(NamedTuple):
    instructions: int | None
    words: frozenset[str]

    def is_like(self, other: "_Task") -> bool:
        """A simulated user words the goal anew each time, so under the same instructions the id is trusted."""
        if self.instructions is not None and self.instructions == other.instructions:
            return True
        return len(self.words & other.words) >= _MIN_SHARED * min(len(self.words), len(other.words))


def with_tasks_apart(episodes: Iterable[Episode]) -> Iterator[Episode]:
    """The second task that goes by the id 7 becomes `7 (2)`."""
    known: dict[str, list[_Task]] = defaultdict(list)
    for episode in episodes:
        instructions = re.sub(r"\d+", "", episode.opening.observation.text) if episode.opening else ""  # less a date
        task = _Task(hash(instructions) if instructions else None, frozenset(re.findall(r"\w+", episode.goal.lower())))
        namesakes = known[episode.task_id]
        number = next((at for at, other in enumerate(namesakes) if task.is_like(other)), len(namesakes))
        if number == len(namesakes):
            namesakes.append(task)
        yield replace(episode, task_id=f"{episode.task_id} ({number + 1})") if number else episode
