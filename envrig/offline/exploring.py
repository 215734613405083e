"""How the agent acts when no skill tells it what to do."""

import random
from collections import Counter
from collections.abc import Sequence

from envrig.offline.commands import Command, content_words, names

_GOAL_THING = 2.0
_GOAL_VERB = 2.0
_NEW = 1.0
_REPEAT = 1.5
_IDLE = 1.5
_NOISE = 1.0


class Explorer:
    """Prefers commands that share words with the goal or have just appeared, and tires of repeats and dead ends."""

    def __init__(self, goal: str, rng: random.Random) -> None:
        self._goal = content_words(goal)
        self._rng = rng
        self._done: Counter[str] = Counter()
        self._idle: Counter[str] = Counter()
        self._appeal: dict[str, float] = {}
        self._fresh: set[str] = set()

    def choose(self, listed: Sequence[Command]) -> Command:
        return max(listed, key=lambda command: self._score(command) + self._rng.gauss(0, _NOISE))

    def observe(self, command: Command, before: Sequence[str], after: Sequence[str]) -> None:
        self._done[command.text] += 1
        self._idle[command.form] += before == after
        self._fresh = set(after).difference(before)

    def _score(self, command: Command) -> float:
        if command.text not in self._appeal:
            named = sum(names(self._goal, kind) for kind in command.kinds)
            self._appeal[command.text] = _GOAL_THING * named + _GOAL_VERB * (command.verb in self._goal)
        return (
            self._appeal[command.text]
            + _NEW * (command.text in self._fresh)
            - _REPEAT * self._done.get(command.text, 0)
            - _IDLE * self._idle.get(command.form, 0)
        )
