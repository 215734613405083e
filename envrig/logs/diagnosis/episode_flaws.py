"""Flaws that show only in a whole episode: a step left out, its length, or how it differs from the task's wins."""

from collections import Counter
from collections.abc import Mapping, Sequence

from envrig.logs.diagnosis.flaw import Flaw, using
from envrig.logs.diagnosis.traces import Trace, Verb


def skips_prerequisite(verb: Verb, first: Verb, finish: Verb | None, comes_last: bool) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        if not (calls := trace.by_verb.get(verb)):
            return None
        prepared = any(each.t < calls[0].t and not each.failed for each in trace.by_verb.get(first, ()))
        return None if prepared else [calls[0].t]

    does, do = (f"finishes with {verb}", f"finish with {verb}") if comes_last else (f"calls {verb}", f"call {verb}")
    does, do = ("finishes", "finish") if verb == finish else (does, do)
    return Flaw(
        steps_in,
        kind="omission",
        weight=0.75,
        verb=verb,
        scope=using(verb),
        name=f"{does} without a successful {first} first",
        title=f"Call {first} before you {do}",
        when=f"You are about to {do}.",
        advice=f"Before you {do}, call {first} and check its answer.",
        guard=("require_before", {"first": first.pattern, "then": verb.pattern}),
    )


def skips_check(verb: Verb, check: Verb, finish: Verb | None) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        if trace.ran_out or not (calls := trace.by_verb.get(verb)):
            return None
        last, end = calls[-1].t, trace.calls[-1]
        finished = finish in end.verbs
        if finish and (not finished or last == end.t):
            return None
        # A check that is part of the finishing command comes too late to act on.
        checked = any(last <= each.t < end.t + (not finished) for each in trace.by_verb.get(check, ()))
        return None if checked else sorted({last, trace.last_step})

    return Flaw(
        steps_in,
        kind="omission",
        weight=0.75,
        verb=verb,
        scope=using(verb),
        name=f"finishes without calling {check} after its last {verb}",
        title=f"Follow {verb} with {check}",
        when=f"You have called {verb}, and are about to finish.",
        advice=f"After your last {verb}, call {check} and check its answer before you finish.",
        guard=("require_before", {"first": check.pattern, "then": finish.pattern, "again_after": verb.pattern})
        if finish
        else None,
    )


def never_calls(verb: Verb) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        return None if verb in trace.by_verb else [trace.last_step]

    return Flaw(
        steps_in,
        kind="sign",
        weight=0.45,
        verb=verb,
        name=f"never calls {verb}",
        title=f"Remember {verb}",
        when="You are about to finish.",
        advice=f"Most wins call {verb}. Make sure that the task does not need it before you finish.",
    )


def stops_early(max_calls: int) -> Flaw:
    """It weighs most, since an agent that stops early also leaves out every later step."""

    def steps_in(trace: Trace) -> list[int] | None:
        return [trace.last_step] if len(trace.calls) <= max_calls and not trace.ran_out else None

    calls = f"{max_calls} call{'s' * (max_calls > 1)}"
    return Flaw(
        steps_in,
        kind="mistake",
        weight=1.2,
        name=f"stops early, after {calls} or fewer" if max_calls else "ends without calling any tool",
        title="Do not stop early",
        when="You are about to stop, or to say that something cannot be done.",
        advice="Use your tools to find out what is so, and check that each part of the task is done, before you stop.",
    )


def runs_too_long(max_calls: int | None) -> Flaw:
    def steps_in(trace: Trace) -> list[int] | None:
        if max_calls is None:
            return [trace.last_step] if trace.ran_out else None
        return [trace.calls[max_calls].t] if len(trace.calls) > max_calls else None

    return Flaw(
        steps_in,
        kind="mistake",
        weight=0.4,
        name=f"drags on for more than {max_calls} calls" if max_calls else "runs out of steps or time",
        title="Keep to a short plan",
        when="The task is taking many steps.",
        advice="List what is left to do, and take only the steps that lead there.",
        is_ending=True,
    )


def differs_from_wins(verb: Verb, wins: Mapping[str, Sequence[Trace]]) -> Flaw:
    """`wins` are by task."""
    by_task = {task: _WinningCalls(own, verb) for task, own in wins.items() if any(map(using(verb), own))}

    def expected_of(trace: Trace) -> set[int]:
        return by_task[trace.task_id].expected_of(trace) if trace.task_id in by_task else set()

    def steps_in(trace: Trace) -> list[int] | None:
        if expected_of(trace) <= _successful_calls(trace, verb):
            return None
        in_no_win = [call.t for call in trace.by_verb.get(verb, ()) if call.sent not in by_task[trace.task_id].counts]
        return in_no_win or [trace.last_step]

    return Flaw(
        steps_in,
        kind="mistake",
        weight=0.4,
        verb=verb,
        scope=lambda trace: bool(expected_of(trace)),
        name=f"leaves out or alters a call of {verb} that the wins of the same task make",
        title=f"Get every call of {verb} right",
        when=f"The task may need {verb}.",
        advice=f"List each call of {verb} that the task needs. Check its arguments, and leave none out.",
    )


class _WinningCalls:
    """The calls of one verb that the wins of one task agree on."""

    def __init__(self, wins: Sequence[Trace], verb: Verb) -> None:
        self._verb, self._wins = verb, len(wins)
        self.counts = Counter(sent for win in wins for sent in _successful_calls(win, verb))
        self._common = [sent for sent, count in self.counts.items() if count >= len(wins) - 1]

    def expected_of(self, trace: Trace) -> set[int]:
        """The calls that every other win makes. A win is no precedent for itself."""
        own = _successful_calls(trace, self._verb) if trace.won else set()
        return {sent for sent in self._common if 0 < self.counts[sent] - (sent in own) == self._wins - trace.won}


def _successful_calls(trace: Trace, verb: Verb) -> set[int]:
    return {call.sent for call in trace.by_verb.get(verb, ()) if not call.failed}
