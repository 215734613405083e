"""Flaws that show in the calls themselves. Where `verb` is None, any call counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from envrig.core import Contract
from envrig.logs.diagnosis.flaw import Customs, Flaw, Words
from envrig.logs.diagnosis.traces import Trace, Verb


def _a_call(verb: Verb | None) -> str:
    return f"{verb} call" if verb else "call"


@dataclass(frozen=True)
class Retries(Flaw):
    NATURE, WEIGHT = "fault", 1.0

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        return (cls(verb) for verb in (*customs.verbs, None))

    def steps_in(self, trace: Trace) -> list[int] | None:
        for call, again in pairwise(trace.calls):
            if call.failed and again.failed and call.sent == again.sent and self.verb in (None, *call.verbs):
                return [call.t, again.t]
        return None

    @property
    def words(self) -> Words:
        call = _a_call(self.verb)
        advice = "The same call will fail again. Read the error, and change what it names."
        return Words(f"retries a failed {call} unchanged", f"Change a failed {call}", f"A {call} has failed.", advice)

    @property
    def contract(self) -> Contract:
        return self._ready("forbid_retries", pattern=self.verb.pattern if self.verb else "")


@dataclass(frozen=True)
class Repeats(Flaw):
    """A repeat that gets another answer, such as a second run of a test, is none."""

    NATURE, WEIGHT = "fault", 0.9

    times: int

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        return (cls(verb, times) for times in (4, 3, 2) for verb in (*customs.verbs, None))

    def steps_in(self, trace: Trace) -> list[int] | None:
        alike: dict[tuple[int, int], list[int]] = {}
        for call in trace.by_verb.get(self.verb, ()):
            if not call.failed:
                alike.setdefault((call.sent, call.answer), []).append(call.t)
        return next((steps for steps in alike.values() if len(steps) >= self.times), None)

    @property
    def words(self) -> Words:
        call, often = _a_call(self.verb), "twice" if self.times == 2 else f"{self.times} times"
        return Words(
            f"makes the same {call} {often} or more, and gets the same answer",
            f"Do not repeat a {call}",
            f"You are about to make a {call} that you have made before.",
            "You have the answer to this call already. Use it, or try something else.",
        )

    @property
    def contract(self) -> Contract:
        return self._ready("forbid_repeats", pattern=self.verb.pattern if self.verb else "", times=self.times - 1)


@dataclass(frozen=True)
class CarriesOn(Flaw):
    NATURE, WEIGHT = "fault", 0.8

    finish: Verb | None

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        return (cls(verb, customs.finish) for verb in (*customs.verbs, None))

    def steps_in(self, trace: Trace) -> list[int] | None:
        lasts = (calls[-1] for verb, calls in trace.by_verb.items() if verb and self.verb in (None, verb))
        return next((sorted({call.t, trace.last_step}) for call in lasts if call.failed), None)

    @property
    def words(self) -> Words:
        call = _a_call(self.verb)
        return Words(
            f"moves on from a failed {call}, and never gets it to work",
            f"Mend a failed {call}",
            f"A {call} has failed.",
            f"Do not finish while a {call} is failing. Find the cause, mend it, and make the call again.",
        )

    @property
    def contract(self) -> Contract | None:
        if not (self.verb and self.finish) or self.verb.overlaps(self.finish):
            return None
        return self._ready("require_success", first=self.verb.pattern, then=self.finish.pattern)


@dataclass(frozen=True)
class Fails(Flaw):
    NATURE, WEIGHT = "fault", 0.5

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        return (cls(verb) for verb in customs.verbs)

    def steps_in(self, trace: Trace) -> list[int] | None:
        return [call.t for call in trace.by_verb.get(self.verb, ()) if call.failed] or None

    @property
    def words(self) -> Words:
        return Words(
            f"calls {self.verb} in a way that fails",
            f"Get {self.verb} right the first time",
            f"You are about to call {self.verb}.",
            f"Calls of {self.verb} often fail. Check each argument against what you have been shown.",
        )


@dataclass(frozen=True)
class Invents(Flaw):
    NATURE, WEIGHT = "fault", 1.0

    argument: str

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        yield from (cls(verb, argument) for verb, argument in customs.arguments)
        yield from (cls(None, argument) for argument in dict.fromkeys(each for _, each in customs.arguments))

    def steps_in(self, trace: Trace) -> list[int] | None:
        return [call.t for call in trace.by_verb.get(self.verb, ()) if self.argument in call.unshown] or None

    @property
    def words(self) -> Words:
        tool = self.verb or "a tool"
        return Words(
            f"passes {tool} a value for `{self.argument}` that it was never shown",
            f"Never guess `{self.argument}`",
            f"You are about to pass `{self.argument}` to {tool}.",
            f"Do not guess `{self.argument}`. Look it up, and copy it exactly.",
        )

    @property
    def contract(self) -> Contract:
        return self._ready("require_shown", argument=self.argument, pattern=self.verb.pattern if self.verb else "")
