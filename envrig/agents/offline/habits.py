"""Habits: skills that weigh cues. A cue is a pair of what to do and when, which the agent can see before it acts."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from pydantic import BaseModel

from envrig.agents.offline.commands import Command, Move, content_words, fill_form, mentions

HABITS = "habits"  # as `Skill.kind`
_NOISE = 0.5
_REPEAT_PENALTY = 3.0
_SHORT_REPLY = 60
_MAX_WORDS = 40  # a longer text is scenery, and only its lines about a command's things count


class Habits(BaseModel):
    """What to do when, as the miner writes it into `Skill.data`.

    Attributes:
        readings: The shapes of the commands whose replies are worth remembering.
        weights: For each abstraction of a command, how much each condition speaks for it.
    """

    readings: list[str]
    weights: dict[str, dict[str, float]]


class HabitFollower:
    """Takes the command with the strongest cues. Where the same commands are listed again, it penalises repeats."""

    def __init__(self, goal: str, opening: str, habits: Habits, rng: random.Random) -> None:
        self._weights = habits.weights
        self._situation = Situation(goal, opening, habits.readings)
        self._rng = rng
        self._done: Counter[tuple[tuple[str, ...], str]] = Counter()

    def choose(self, listed: Sequence[Command]) -> Command:
        state = tuple(command.text for command in listed)

        def score(command: Command) -> float:
            conditions = self._situation.conditions(command)
            cues = (self._weights.get(what, {}) for what in abstractions(command))
            strength = math.fsum(weights[when] for weights in cues for when in conditions & weights.keys())
            return strength - _REPEAT_PENALTY * self._done[state, command.text] + self._rng.gauss(0, _NOISE)

        return max(listed, key=score)

    def observe(self, move: Move) -> None:
        self._done[tuple(move.before), move.command.text] += 1
        self._situation.observe(move.command, move.reply)


class Situation:
    """An episode so far. `readings` are the shapes of the commands whose replies are worth remembering."""

    def __init__(self, goal: str, opening: str, readings: Sequence[str]) -> None:
        self._readings = readings
        self._texts = {"the goal": goal, "the last reply": opening}
        self._done: list[Command] = []
        self._general = self._general_conditions()

    def observe(self, command: Command, reply: str) -> None:
        self._done.append(command)
        self._texts["the last reply"] = reply
        if command.shape in self._readings:
            self._texts[f"the reply to {command.shape}"] = reply
        self._general = self._general_conditions()

    def conditions(self, command: Command) -> set[str]:
        return self._general.union(self._conditions_on(command))

    def _general_conditions(self) -> set[str]:
        found = {"at any time", *(f"once you did {done.shape}" for done in self._done if len(done.things) < 2)}
        found.add(f"right after {self._done[-1].form}" if self._done else "at the start")
        for source, text in self._texts.items():
            if len(found_words := content_words(text)) <= _MAX_WORDS:
                found.update(f"if {source} says '{word}'" for word in found_words)
        if len(reply := self._texts["the last reply"]) <= _SHORT_REPLY:
            found.add(f"if the last reply is '{reply}'")
        return found

    def _conditions_on(self, command: Command) -> Iterator[str]:
        if not command.things:
            yield from (["again"] if command in self._done else [])
            return
        thing = command.things[0]
        earlier = [done.form for done in self._done if done.things[:1] == (thing,)]
        yield from (f"if you did {form} with that thing" for form in earlier)
        for source, text in self._texts.items():
            lines = [line for line in _lines(text) if mentions(line, thing)]
            if lines and command.form not in earlier:
                yield f"if {source} names that thing"
                if source != "the last reply":
                    for word in frozenset().union(*lines).difference(thing.split()):
                        beside = "the verb" if word == command.verb else repr(word)
                        yield f"if {source} names that thing beside {beside}"


@lru_cache(maxsize=50_000)
def abstractions(command: Command) -> tuple[str, ...]:
    """From `tie _ to _`, by `tie rope to _`, to `tie rope to post`."""
    count = len(command.kinds)
    partly = ([kind if at == shown else "_" for at, kind in enumerate(command.kinds)] for shown in range(count))
    return tuple(dict.fromkeys([command.form, *(fill_form(command.form, each) for each in (*partly, command.kinds))]))


@lru_cache(maxsize=1024)
def _lines(text: str) -> list[frozenset[str]]:
    return [content_words(line) for line in text.replace(". ", "\n").splitlines()]
