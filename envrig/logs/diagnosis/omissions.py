"""Flaws that are a step left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Self

from envrig.core import Contract
from envrig.logs.diagnosis.flaw import Customs, Flaw, Words
from envrig.logs.diagnosis.traces import Trace, Verb


def _pairs(customs: Customs) -> Iterator[tuple[Verb, Verb]]:
    return ((one, other) for one, other in permutations(customs.verbs, 2) if not one.overlaps(other))


@dataclass(frozen=True)
class Unprepared(Flaw):
    NATURE, WEIGHT = "omission", 0.75

    verb: Verb
    first: Verb
    finishes: bool

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        return (cls(verb, first, verb == customs.finish) for verb, first in _pairs(customs))

    def steps_in(self, trace: Trace) -> list[int] | None:
        if not (calls := trace.by_verb.get(self.verb)):
            return None
        prepared = any(each.t < calls[0].t and not each.failed for each in trace.by_verb.get(self.first, ()))
        return None if prepared else [calls[0].t]

    @property
    def words(self) -> Words:
        does, do = ("finishes", "finish") if self.finishes else (f"calls {self.verb}", f"call {self.verb}")
        return Words(
            f"{does} without a successful {self.first} first",
            f"Call {self.first} before you {do}",
            f"You are about to {do}.",
            f"Before you {do}, call {self.first} and check its answer.",
        )

    @property
    def contract(self) -> Contract:
        return self._ready("require_before", first=self.first.pattern, then=self.verb.pattern)


@dataclass(frozen=True)
class Unchecked(Flaw):
    NATURE, WEIGHT = "omission", 0.75

    verb: Verb
    check: Verb
    finish: Verb | None

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        finish = customs.finish
        pairs = (pair for pair in _pairs(customs) if not (finish and any(map(finish.overlaps, pair))))
        return (cls(verb, check, finish) for verb, check in pairs)

    def steps_in(self, trace: Trace) -> list[int] | None:
        if trace.ran_out or not (calls := trace.by_verb.get(self.verb)):
            return None
        last, end = calls[-1].t, trace.calls[-1]
        finished = self.finish in end.verbs
        if self.finish and (not finished or last == end.t):
            return None
        # A check that is part of the finishing command comes too late to act on.
        checked = any(last <= each.t < end.t + (not finished) for each in trace.by_verb.get(self.check, ()))
        return None if checked else sorted({last, trace.last_step})

    @property
    def words(self) -> Words:
        return Words(
            f"finishes without calling {self.check} after its last {self.verb}",
            f"Follow {self.verb} with {self.check}",
            f"You have called {self.verb}, and are about to finish.",
            f"After your last {self.verb}, call {self.check} and check its answer before you finish.",
        )

    @property
    def contract(self) -> Contract | None:
        if not self.finish:
            return None
        patterns = {"first": self.check.pattern, "then": self.finish.pattern, "again_after": self.verb.pattern}
        return self._ready("require_before", **patterns)


@dataclass(frozen=True)
class Neglects(Flaw):
    NATURE, WEIGHT = "sign", 0.45

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        return (cls(verb) for verb in customs.verbs)

    def steps_in(self, trace: Trace) -> list[int] | None:
        return None if self.verb in trace.by_verb else [trace.last_step]

    @property
    def occasion(self) -> None:
        return None

    @property
    def words(self) -> Words:
        advice = f"Most wins call {self.verb}. Make sure that the task does not need it before you finish."
        return Words(f"never calls {self.verb}", f"Remember {self.verb}", "You are about to finish.", advice)
