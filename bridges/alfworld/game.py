"""A game as the native engine takes it, whether read from a file or generated: facts, a goal and a grammar."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Fact = tuple[str, ...]  # a predicate, then its arguments
Bindings = dict[str, str]


def is_variable(term: str) -> bool:
    return term.startswith("?")


class Facts:
    """Facts, indexed by predicate and by each argument."""

    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        self._all = set(facts)
        index: defaultdict[object, list[Fact]] = defaultdict(list)
        for fact in sorted(self._all):
            for key in _keys(fact):
                index[key].append(fact)
        # The lists are replaced and never edited, so that a copy can share them.
        self._index = dict(index)

    def copy(self) -> "Facts":
        copy = Facts()
        copy._all, copy._index = self._all.copy(), self._index.copy()
        return copy

    def has(self, *fact: str) -> bool:
        return fact in self._all

    def add(self, *fact: str) -> None:
        if fact not in self._all:
            self._all.add(fact)
            for key in _keys(fact):
                self._index[key] = sorted([*self._index.get(key, ()), fact])

    def discard(self, *fact: str) -> None:
        if fact in self._all:
            self._all.remove(fact)
            for key in _keys(fact):
                self._index[key] = [other for other in self._index[key] if other != fact]

    def of(self, predicate: str) -> list[Fact]:
        return self._index.get(predicate, [])

    def subjects(self, predicate: str, second: str) -> list[str]:
        """Every x with predicate(x, second)."""
        return [fact[1] for fact in self._index.get((predicate, 2, second), ())]

    def objects(self, predicate: str, first: str) -> list[str]:
        """Every y with predicate(first, y)."""
        return [fact[2] for fact in self._index.get((predicate, 1, first), ())]

    def solve(self, query: Sequence[Fact], bindings: Bindings) -> Iterator[Bindings]:
        """Every way to extend `bindings` so that all of `query` holds, in sorted order."""
        if not query:
            yield bindings
            return
        pattern = [bindings.get(term, term) for term in query[0]]
        known = [position for position in range(1, len(pattern)) if not is_variable(pattern[position])]
        key = (pattern[0], known[0], pattern[known[0]]) if known else pattern[0]
        for fact in self._index.get(key, ()):
            if len(fact) == len(pattern) and all(fact[position] == pattern[position] for position in known):
                found = {term: value for term, value in zip(pattern, fact, strict=True) if is_variable(term)}
                yield from self.solve(query[1:], bindings | found)


def _keys(fact: Fact) -> list[object]:
    return [fact[0], *((fact[0], position, fact[position]) for position in range(1, len(fact)))]


@dataclass(frozen=True)
class Goal:
    """Met when some binding of its variables makes all `facts` hold and keeps each pair in `distinct` apart."""

    facts: tuple[Fact, ...]
    distinct: tuple[tuple[str, str], ...] = ()

    def is_met(self, world: Facts) -> bool:
        return any(
            all(bindings.get(one, one) != bindings.get(other, other) for one, other in self.distinct)
            for bindings in world.solve(self.facts, {})
        )


@dataclass(frozen=True)
class Rules:
    """The points on which the known domains differ."""

    has_help: bool = True
    sink_types: tuple[str, ...] = ("sinktype", "sinkbasintype")

    @property
    def actions(self) -> list[str]:
        handling = ("open", "close", "pickup", "put", "clean", "heat", "cool", "toggle", "slice", "examine")
        actions = [verb + "object" for verb in handling] + ["gotolocation", "examinereceptacle", "look", "inventory"]
        return [*actions, "help"] if self.has_help else actions


@dataclass(frozen=True)
class Grammar:
    """`rules` maps a name to its alternatives. `commands` and `feedback` map an action's name to a text."""

    rules: dict[str, list[dict[str, str]]]
    commands: dict[str, str]
    feedback: dict[str, str]


@dataclass(frozen=True)
class Game:
    start: Facts
    names: dict[str, str]
    goal: Goal
    grammar: Grammar
    rules: Rules
