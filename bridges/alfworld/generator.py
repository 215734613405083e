"""Household tasks of ALFWorld's six types, made from a seed."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

from envrig import EnvrigError, Task
from envrig.utils.identity import seed_from

from .furnishings import BATHROOM, BEDROOM, KITCHEN, LIVING_ROOM, OPENABLE, QUALITIES, RoomType, grammar_for
from .game import Fact, Facts, Game, Goal, Rules

_Furniture = dict[str, list[str]]  # the pieces of each kind

NEW_ID = re.compile(r"generated/(\d{1,20})")
_ROOMS = 30  # of each type
# Each split's size, and the numbers of its rooms. valid_unseen has rooms of its own.
_SPLITS = {"train": (300, range(20)), "valid_seen": (60, range(20)), "valid_unseen": (60, range(20, _ROOMS))}


@dataclass(frozen=True)
class _TaskType:
    name: str
    phrasings: tuple[str, str]
    rooms: tuple[RoomType, ...] = (KITCHEN, BATHROOM, BEDROOM, LIVING_ROOM)
    quality: str = ""  # what the thing must be capable of
    state: str = ""  # what must become true of it


_TYPES = (
    _TaskType("place", ("put a {thing} in {place}.", "put some {thing} on {place}.")),
    _TaskType(
        "look", ("look at {thing} under the lamp.", "examine the {thing} with the lamp."), (BEDROOM, LIVING_ROOM)
    ),
    _TaskType(
        "clean",
        ("put a clean {thing} in {place}.", "clean some {thing} and put it in {place}."),
        (KITCHEN, BATHROOM),
        "cleanable",
        "isclean",
    ),
    _TaskType(
        "heat",
        ("put a hot {thing} in {place}.", "heat some {thing} and put it in {place}."),
        (KITCHEN,),
        "heatable",
        "ishot",
    ),
    _TaskType(
        "cool",
        ("put a cool {thing} in {place}.", "cool some {thing} and put it in {place}."),
        (KITCHEN,),
        "coolable",
        "iscool",
    ),
    _TaskType("two", ("put two {thing} in {place}.", "find two {thing} and put them in {place}.")),
)


@dataclass(frozen=True)
class GeneratedGame:
    task: Task
    facts: list[Fact]
    goal: Goal

    def game(self) -> Game:
        names = {entity: entity for fact in self.facts for entity in fact[1:]}
        return Game(Facts(self.facts), names, self.goal, grammar_for(self.task.goal), Rules(has_help=False))


class TaskGenerator:
    training_split = "train"

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._rooms: dict[int, list[_Furniture]] = {}
        self._ids = {
            f"{split}/{_TYPES[number % len(_TYPES)].name}-{number:03}": (split, _TYPES[number % len(_TYPES)])
            for split, (size, _) in _SPLITS.items()
            for number in range(size)
        }

    def all(self) -> Iterator[GeneratedGame]:
        return map(self.read, self._ids)

    def read(self, task_id: str) -> GeneratedGame:
        if new := NEW_ID.fullmatch(task_id):
            split, task_type, rooms = "generated", _TYPES[int(new[1]) % len(_TYPES)], _SPLITS["train"][1]
        elif task_id in self._ids:
            split, task_type = self._ids[task_id]
            rooms = _SPLITS[split][1]
        else:
            raise EnvrigError(f"there is no generated task '{task_id}'. Ids look like '{next(iter(self._ids))}'.")
        rng = random.Random(seed_from(self._seed, task_id))
        room_type = rng.choice(task_type.rooms)
        furniture = self._rooms_of(room_type)[rng.choice(rooms)]
        # Where each thing can lie in this room; a task needs one kind of place to start from and another to end.
        homes = {thing: [k for k in kinds.split() if k in furniture] for thing, kinds in room_type.things.items()}
        fitting = QUALITIES[task_type.quality].split() if task_type.quality else list(homes)
        thing = rng.choice([thing for thing in homes if thing in fitting and len(homes[thing]) > 1])
        place = rng.choice(homes[thing])

        facts = _room_facts(furniture, homes)
        for kind, kinds in homes.items():
            count = rng.randint(2 if task_type.name == "two" else 1, 3) if kind == thing else rng.randint(0, 2)
            starts = [start for start in kinds if (kind, start) != (thing, place)]
            for number in range(1, count + 1):
                [start] = rng.choices(starts, [1 / rank for rank in range(1, len(starts) + 1)])
                facts += _thing_facts(f"{kind} {number}", kind, rng.choice(furniture[start]))
        if room_type.lamp_stands:
            stand = rng.choice(furniture[rng.choice(room_type.lamp_stands.split())])
            facts += [("objecttype", "lamp 1", "lamptype"), ("toggleable", "lamp 1"), ("inreceptacle", "lamp 1", stand)]

        sentence = rng.choice(task_type.phrasings).format(thing=thing, place=place)
        return GeneratedGame(Task(task_id, sentence, split, str(self._seed)), facts, _goal(task_type, thing, place))

    def _rooms_of(self, room_type: RoomType) -> list[_Furniture]:
        """Rooms that all differ, so that none of the held-out ones is also met in training."""
        rooms = self._rooms.setdefault(id(room_type), [])
        rng = random.Random(seed_from(self._seed, list(room_type.furniture)))
        while len(rooms) < _ROOMS:
            counts = {kind: rng.randint(*limits) for kind, limits in room_type.furniture.items()}
            room = {kind: [f"{kind} {n}" for n in range(1, count + 1)] for kind, count in counts.items() if count}
            if room not in rooms:
                rooms.append(room)
        return rooms


def _room_facts(furniture: _Furniture, homes: dict[str, list[str]]) -> list[Fact]:
    facts: list[Fact] = [("atlocation", "agent", "doorway")]
    facts += [("cancontain", f"{kind}type", f"{thing}type") for thing, kinds in homes.items() for kind in kinds]
    for kind, pieces in furniture.items():
        for piece in pieces:
            facts += [("receptacletype", piece, f"{kind}type"), ("receptacleatlocation", piece, f"at {piece}")]
            facts += [("openable", piece)] if kind in OPENABLE else []
    return facts


def _thing_facts(name: str, kind: str, receptacle: str) -> list[Fact]:
    qualities = [(quality, name) for quality, kinds in QUALITIES.items() if kind in kinds.split()]
    return [("objecttype", name, f"{kind}type"), ("pickupable", name), ("inreceptacle", name, receptacle), *qualities]


def _goal(task_type: _TaskType, thing: str, place: str) -> Goal:
    chosen = ("objecttype", "?o", f"{thing}type")
    if task_type.name == "look":
        at_lit_lamp = ("istoggled", "?lamp"), ("inreceptacle", "?lamp", "?r"), ("receptacleatlocation", "?r", "?l")
        return Goal((chosen, ("holds", "?a", "?o"), *at_lit_lamp, ("atlocation", "?a", "?l")))
    placed = chosen, ("inreceptacle", "?o", "?r"), ("receptacletype", "?r", f"{place}type")
    if task_type.name == "two":
        return Goal((*placed, ("inreceptacle", "?p", "?r"), ("objecttype", "?p", f"{thing}type")), (("?o", "?p"),))
    return Goal((*placed, (task_type.state, "?o")) if task_type.state else placed)
