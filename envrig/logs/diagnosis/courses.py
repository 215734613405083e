"""Flaws in the course of a whole episode."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from envrig.core import Contract
from envrig.logs.diagnosis.flaw import Customs, Flaw, Words
from envrig.logs.diagnosis.traces import Trace, Verb


@dataclass(frozen=True)
class StopsEarly(Flaw):
    """It weighs most, since an agent that stops early also leaves out every later step."""

    NATURE, WEIGHT = "fault", 1.2

    most_calls: int

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        limits = {math.ceil(customs.calls * share) - 1 for share in (0.01, 0.25, 0.375, 0.5)}
        return (cls(None, limit) for limit in sorted(limits) if limit >= 0)

    def steps_in(self, trace: Trace) -> list[int] | None:
        return [trace.last_step] if len(trace.calls) <= self.most_calls and not trace.ran_out else None

    @property
    def words(self) -> Words:
        calls = f"{self.most_calls} call{'s' * (self.most_calls > 1)}"
        return Words(
            f"stops early, after {calls} or fewer" if self.most_calls else "ends without calling any tool",
            "Do not stop early",
            "You are about to stop, or to say that something cannot be done.",
            "Use your tools to find out what is so, and check that each part of the task is done, before you stop.",
        )


@dataclass(frozen=True)
class RunsOn(Flaw):
    NATURE, WEIGHT = "fault", 0.4

    most_calls: int | None

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        return (cls(None, limit) for limit in (None, max(10, math.ceil(2 * customs.calls))))

    def steps_in(self, trace: Trace) -> list[int] | None:
        if self.most_calls is None:
            return [trace.last_step] if trace.ran_out else None
        return [trace.calls[self.most_calls].t] if len(trace.calls) > self.most_calls else None

    @property
    def words(self) -> Words:
        return Words(
            f"drags on for more than {self.most_calls} calls" if self.most_calls else "runs out of steps or time",
            "Keep to a short plan",
            "The task is taking many steps.",
            "List what is left to do, and take only the steps that lead there.",
        )


@dataclass(frozen=True)
class Resorts(Flaw):
    NATURE, WEIGHT = "sign", 0.6

    verb: Verb

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        return (cls(verb) for verb in customs.verbs)

    def steps_in(self, trace: Trace) -> list[int] | None:
        return [call.t for call in trace.by_verb.get(self.verb, ())] or None

    @property
    def occasion(self) -> None:
        return None

    @property
    def words(self) -> Words:
        return Words(
            f"resorts to {self.verb}, which wins mostly do without",
            f"Do without {self.verb}",
            f"You are about to call {self.verb}.",
            f"Attempts that call {self.verb} tend to fail. Look for another way.",
        )

    @property
    def contract(self) -> Contract:
        return self._ready("block", pattern=self.verb.pattern)
