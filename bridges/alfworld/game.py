"""A game as the native engine takes it, whether read from a file or generated."""

from dataclasses import dataclass

from .facts import Fact, Facts
from .wording import Wording


@dataclass(frozen=True)
class Goal:
    """Met when some binding of its variables makes all `facts` hold and keeps each pair in `distinct` apart."""

    facts: tuple[Fact, ...]
    distinct: tuple[tuple[str, str], ...] = ()

    def met(self, world: Facts) -> bool:
        return any(
            all(bindings.get(one, one) != bindings.get(other, other) for one, other in self.distinct)
            for bindings in world.solve(self.facts, {})
        )


@dataclass(frozen=True)
class Rules:
    """The points on which the known domains differ."""

    has_help: bool = True
    washers: tuple[str, ...] = ("sinktype", "sinkbasintype")

    @property
    def actions(self) -> list[str]:
        handling = ("open", "close", "pickup", "put", "clean", "heat", "cool", "toggle", "slice", "examine")
        others = ["gotolocation", "examinereceptacle", "look", "inventory"] + ["help"] * self.has_help
        return [verb + "object" for verb in handling] + others


@dataclass(frozen=True)
class Game:
    start: Facts
    names: dict[str, str]
    goal: Goal
    wording: Wording
    rules: Rules
