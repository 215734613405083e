"""How the agent acts when no skill tells it what to do."""

import random
from collections import Counter
from collections.abc import Sequence

from envrig.agents.offline.commands import Command, Move, content_words, mentions, parse, things_in

# Bonuses and penalties in a command's score.
_GOAL_THING = 4.0
_GOAL_VERB = 3.0
_STRAY_THING = 2.0
_REPEAT = 1.5
_LOOK_ALIKE = 1.0
_CURIOSITY = 4.0
_UNDOING = 4.0

_NOISE = 1.0
_LINES_OF_A_NOTE = 3


class Explorer:
    """Prefers commands that share words with the goal, and kinds of command that have uncovered things.

    It penalises repeats, and commands that have undone its work. It carries nothing from one episode to the next.
    """

    def __init__(self, goal: str, rng: random.Random) -> None:
        self._goal = content_words(goal)
        self._rng = rng
        self._done: Counter[str] = Counter()
        self._alike: Counter[tuple[str, tuple[str, ...]]] = Counter()
        self._uses: Counter[str] = Counter()
        self._finds: Counter[str] = Counter()
        self._undoing: set[str] = set()
        self._first_form: dict[str, str] = {}
        self._known: set[str] = set()
        self._named: dict[str, list[bool]] = {}

    def choose(self, listed: Sequence[Command]) -> Command:
        return max(listed, key=lambda command: self.score(command) + self._rng.gauss(0, _NOISE))

    def observe(self, move: Move) -> None:
        command, is_note = move.command, move.reply.count("\n") >= _LINES_OF_A_NOTE
        if is_note and move.before == move.after and any(self._named.get(command.text, ())):
            # The goal pointed to something to read, which now stands for it.
            self._goal = (self._goal | content_words(move.reply)).difference(*map(content_words, command.things))
            self._named.clear()
        self._known = self._known or things_in(map(parse, move.before))
        things = things_in(move.enabled)
        self._done[command.text] += 1
        self._alike[command.form, command.kinds] += 1
        self._uses[command.form] += 1
        self._finds[command.form] += not things <= self._known
        self._known |= things
        for thing in command.things[:1]:
            first = self._first_form.setdefault(thing, command.form)
            if first != command.form and move.enables(first, thing):
                self._undoing.add(command.form)

    def score(self, command: Command) -> float:
        if command.text not in self._named:
            self._named[command.text] = [mentions(self._goal, kind) for kind in command.kinds]
        named, form = self._named[command.text], command.form
        score = _GOAL_VERB * (command.verb in self._goal) - _REPEAT * self._done.get(command.text, 0)
        score -= _LOOK_ALIKE * self._alike.get((form, command.kinds), 0)
        if named and named[0]:
            return score + _GOAL_THING * sum(named) - _UNDOING * (form in self._undoing and not all(named))
        chance_to_find = (self._finds.get(form, 0) + 1) / (self._uses.get(form, 0) + 2)
        return score + _CURIOSITY * chance_to_find - _STRAY_THING * named.count(False)
