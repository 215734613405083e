"""Read the PDDL in a game file: recognise its domain, and take the facts and goal from its problem."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from .game import Fact, Goal, Rules, is_variable

_COMMENT = re.compile(r";.*")
_TOKEN = re.compile(r"[()]|[^\s()]+")
_FACT = re.compile(r"\(([^()]+)\)")

# The known domains are one text, but for these two passages.
_HELP = "( :action help :parameters ( ?a - agent ) :precondition ( ) :effect ( and ( checked ?a ) ) ) "
_SINK = "( receptacletype ?r sinktype ) "
_KNOWN_DOMAIN = "b0b8259a4e11c9f4"


class UnsupportedError(ValueError):
    """Valid PDDL, perhaps, but not what the native engine implements."""


@lru_cache(maxsize=8)
def read_domain(domain: str) -> Rules:
    text = " ".join(_TOKEN.findall(_COMMENT.sub("", domain).lower()))
    shared = text.replace(_HELP, "").replace(_SINK, "")
    if hashlib.sha256(shared.encode()).hexdigest()[:16] != _KNOWN_DOMAIN:
        raise UnsupportedError("its PDDL domain is not one of ALFWorld's released ones")
    return Rules(_HELP in text, ("sinktype", "sinkbasintype") if _SINK in text else ("sinkbasintype",))


def read_problem(problem: str) -> tuple[set[Fact], Goal]:
    before_goal, _, goal = _COMMENT.sub("", problem).lower().partition("(:goal")
    _, _, init = before_goal.partition("(:init")
    if not (init and goal):
        raise ValueError("its pddl_problem lacks an :init or a :goal")
    facts = {tuple(fact.split()) for fact in set(_FACT.findall(init))}
    return {fact for fact in facts if fact and fact[0] not in ("distance", "total-cost")}, _read_goal(goal)


def name_entities(ids: Iterable[str]) -> dict[str, str]:
    """ALFWorld's names: a kind and a number, which counts down through the kind's sorted ids."""
    seen: Counter[str] = Counter()
    names = {}
    for entity in sorted(ids, reverse=True):
        kind, numbered, _ = entity.partition("_bar_")
        if numbered:
            kind += "basin" if "basin" in entity else ""
            seen[kind] += 1
        names[entity] = f"{kind} {seen[kind] if numbered else ''}"
    return names


def _read_goal(text: str) -> Goal:
    facts: list[Fact] = []
    distinct: list[tuple[str, str]] = []

    def collect(formula: list[Any], scope: dict[str, str]) -> None:
        match formula:
            case ["and", *parts]:
                for part in parts:
                    collect(part, scope)
            case ["exists", list(declared), body]:
                # Sibling quantifiers may reuse a name for another variable.
                collect(body, scope | {name: f"{name}#{len(facts)}" for name in declared if is_variable(name)})
            case ["not", ["=", str(one), str(other)]]:
                distinct.append((scope.get(one, one), scope.get(other, other)))
            case [str(head), *terms] if head != "=" and all(isinstance(term, str) for term in terms):
                facts.append((head, *(scope.get(term, term) for term in terms)))
            case _:
                raise UnsupportedError(f"its goal uses '{formula[0] if formula else '()'}'")

    tokens = iter(_TOKEN.findall(text))
    if next(tokens, None) != "(":
        raise ValueError("its goal is empty")
    collect(_read_list(tokens), {})
    if not facts:
        raise ValueError("its goal is empty")
    # Facts that name a constant have few solutions, so trying them first keeps the check quick.
    return Goal(tuple(sorted(facts, key=lambda fact: all(map(is_variable, fact[1:])))), tuple(distinct))


def _read_list(tokens: Iterator[str]) -> list[Any]:
    items: list[Any] = []
    for token in tokens:
        if token == ")":
            return items
        items.append(_read_list(tokens) if token == "(" else token)
    raise ValueError("its goal is cut off")
