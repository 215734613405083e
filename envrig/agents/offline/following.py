"""How the agent acts on its habits."""

import math
import random
from collections import Counter
from collections.abc import Sequence

from envrig.agents.offline.commands import Command
from envrig.agents.offline.cues import Situation, ways_to_see
from envrig.agents.offline.knowledge import Habits

_NOISE = 0.5
_REPEAT = 3.0


class Follower:
    """Takes the command with the strongest cues. Back in the same spot, it tires of what it did there before."""

    def __init__(self, goal: str, opening: str, habits: Habits, rng: random.Random) -> None:
        self._weights = habits.weights
        self._situation = Situation(goal, opening, habits.readings)
        self._rng = rng
        self._done: Counter[tuple[tuple[str, ...], str]] = Counter()

    def choose(self, listed: Sequence[Command]) -> Command:
        spot = tuple(command.text for command in listed)

        def score(command: Command) -> float:
            conditions = self._situation.conditions(command)
            cues = (self._weights.get(what, {}) for what in ways_to_see(command))
            strength = math.fsum(weights[when] for weights in cues for when in conditions & weights.keys())
            return strength - _REPEAT * self._done[spot, command.text] + self._rng.gauss(0, _NOISE)

        return max(listed, key=score)

    def observe(self, command: Command, before: Sequence[str], reply: str) -> None:
        self._done[tuple(before), command.text] += 1
        self._situation.observe(command, reply)
