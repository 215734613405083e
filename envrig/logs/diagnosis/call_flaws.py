"""Flaws that show in the calls of one verb. Where `verb` is None, any call counts."""

from itertools import pairwise

from envrig.logs.diagnosis.flaw import Flaw, using
from envrig.logs.diagnosis.traces import Trace, Verb


def retries_unchanged(verb: Verb | None) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        for call, again in pairwise(trace.calls):
            if call.failed and again.failed and call.sent == again.sent and verb in (None, *call.verbs):
                return [call.t, again.t]
        return None

    return Flaw(
        steps_in,
        kind="mistake",
        weight=1.0,
        verb=verb,
        scope=using(verb),
        name=f"retries a failed {_call(verb)} unchanged",
        title=f"Change a failed {_call(verb)}",
        when=f"A {_call(verb)} has failed.",
        advice="The same call will fail again. Read the error, and change what it names.",
        guard=("forbid_retries", {"pattern": _pattern(verb)}),
    )


def repeats(verb: Verb | None, times: int) -> Flaw:
    """A repeat that gets another answer, such as a second run of a test, is none."""

    def steps_in(trace: Trace) -> list[int] | None:
        alike: dict[tuple[int, int], list[int]] = {}
        for call in trace.by_verb.get(verb, ()):
            if not call.failed:
                alike.setdefault((call.sent, call.answer), []).append(call.t)
        return next((steps for steps in alike.values() if len(steps) >= times), None)

    often = "twice" if times == 2 else f"{times} times"
    return Flaw(
        steps_in,
        kind="mistake",
        weight=0.9,
        verb=verb,
        scope=using(verb),
        name=f"makes the same {_call(verb)} {often} or more, and gets the same answer",
        title=f"Do not repeat a {_call(verb)}",
        when=f"You are about to make a {_call(verb)} that you have made before.",
        advice="You have the answer to this call already. Use it, or try something else.",
        guard=("forbid_repeats", {"pattern": _pattern(verb), "times": times - 1}),
    )


def ignores_failure(verb: Verb | None, finish: Verb | None) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        lasts = (calls[-1] for each, calls in trace.by_verb.items() if each and verb in (None, each))
        return next((sorted({call.t, trace.last_step}) for call in lasts if call.failed), None)

    can_guard = verb and finish and not verb.overlaps(finish)
    return Flaw(
        steps_in,
        kind="mistake",
        weight=0.8,
        verb=verb,
        scope=using(verb),
        name=f"moves on from a failed {_call(verb)}, and never gets it to work",
        title=f"Mend a failed {_call(verb)}",
        when=f"A {_call(verb)} has failed.",
        advice=f"Do not finish while a {_call(verb)} is failing. Find the cause, mend it, and make the call again.",
        guard=("require_success", {"first": _pattern(verb), "then": _pattern(finish)}) if can_guard else None,
    )


def guesses_argument(verb: Verb | None, argument: str) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        return [call.t for call in trace.by_verb.get(verb, ()) if argument in call.unshown] or None

    tool = verb or "a tool"
    return Flaw(
        steps_in,
        kind="mistake",
        weight=1.0,
        verb=verb,
        scope=using(verb),
        name=f"passes {tool} a value for `{argument}` that it was never shown",
        title=f"Never guess `{argument}`",
        when=f"You are about to pass `{argument}` to {tool}.",
        advice=f"Do not guess `{argument}`. Look it up, and copy it exactly.",
        guard=("require_shown", {"argument": argument, "pattern": _pattern(verb)}),
    )


def fails(verb: Verb) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        return [call.t for call in trace.by_verb.get(verb, ()) if call.failed] or None

    return Flaw(
        steps_in,
        kind="mistake",
        weight=0.5,
        verb=verb,
        scope=using(verb),
        name=f"calls {verb} in a way that fails",
        title=f"Get {verb} right the first time",
        when=f"You are about to call {verb}.",
        advice=f"Calls of {verb} often fail. Check each argument against what you have been shown.",
    )


def resorts_to(verb: Verb) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        return [call.t for call in trace.by_verb.get(verb, ())] or None

    return Flaw(
        steps_in,
        kind="sign",
        weight=0.6,
        verb=verb,
        name=f"resorts to {verb}, which wins mostly do without",
        title=f"Do without {verb}",
        when=f"You are about to call {verb}.",
        advice=f"Attempts that call {verb} tend to fail. Look for another way.",
        guard=("block", {"pattern": verb.pattern}),
    )


def _call(verb: Verb | None) -> str:
    return f"{verb} call" if verb else "call"


def _pattern(verb: Verb | None) -> str:
    return verb.pattern if verb else ""
