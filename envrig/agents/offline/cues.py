"""What the agent can notice about a command before it picks one. A cue is a pair: what to do, and when."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from envrig.agents.offline.commands import Command, content_words, names, spelt

_SHORT_REPLY = 60
_MAX_WORDS = 40  # a longer text is scenery, and only its lines about a command's things count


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
            if len(said := content_words(text)) <= _MAX_WORDS:
                found.update(f"if {source} says '{word}'" for word in said)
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
            lines = [line for line in _lines(text) if names(line, thing)]
            if lines and command.form not in earlier:
                yield f"if {source} names that thing"
                if source != "the last reply":
                    for word in frozenset().union(*lines).difference(thing.split()):
                        beside = "the verb" if word == command.verb else repr(word)
                        yield f"if {source} names that thing beside {beside}"


@lru_cache(maxsize=50_000)
def ways_to_see(command: Command) -> tuple[str, ...]:
    """From `tie _ to _`, by `tie rope to _`, to `tie rope to post`."""
    count = len(command.kinds)
    partly = ([kind if at == shown else "_" for at, kind in enumerate(command.kinds)] for shown in range(count))
    return tuple(dict.fromkeys([command.form, *(spelt(command.form, each) for each in (*partly, command.kinds))]))


@lru_cache(maxsize=1024)
def _lines(text: str) -> list[frozenset[str]]:
    return [content_words(line) for line in text.replace(". ", "\n").splitlines()]
