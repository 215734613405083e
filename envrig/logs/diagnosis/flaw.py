"""What a flaw is, and the statistics of the logs from which the candidates are drawn."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median
from typing import Literal, Self

from envrig.core import Contract
from envrig.logs.diagnosis.traces import Trace, Verb

MAX_VERBS = 50

Scope = Callable[[Trace], bool]


@cache
def using(verb: Verb | None) -> Scope:
    """The episodes that use this verb, or for None all. Cached, since the search applies each scope only once."""
    return lambda trace: verb in trace.by_verb


@dataclass(frozen=True, eq=False)
class Flaw:
    """Something that an agent does, or leaves undone.

    Attributes:
        steps_in: The steps that show the flaw, or None if the episode is free of it.
        kind: A mistake is wrong in itself. An omission is wrong where wins do otherwise. A sign may only mark the
            harder tasks, and so is never reported on weak evidence.
        weight: Among flaws that cover the same losses, the one that says more is to win.
        name: As the name of a cluster. `title`, `when` and `advice` are the skill against it.
        verb: The tool or command that it is about. None stands for any.
        scope: Whether it can show in an episode at all. Only such episodes are compared.
        guard: The name and the arguments of a ready Contract that prevents it.
        is_ending: It is how many losses end, whatever their cause, so it gets only those that nothing else explains.
    """

    steps_in: Callable[[Trace], list[int] | None]
    kind: Literal["mistake", "omission", "sign"]
    weight: float
    name: str
    title: str
    when: str
    advice: str
    verb: Verb | None = None
    scope: Scope = lambda trace: True
    guard: tuple[str, dict[str, str | int]] | None = None
    is_ending: bool = False

    @property
    def contract(self) -> Contract | None:
        if self.guard is None:
            return None
        use, args = self.guard
        return Contract(use=use, args={**args, "message": self.advice})


@dataclass(frozen=True)
class LogStats:
    """What is usual in these logs.

    Attributes:
        verbs: Those in the most episodes.
        arguments: Those that ever held an identifier that nothing had shown, each with its tool.
        finish: The verb that most episodes end with and that is rare elsewhere, if there is one.
        endings: The verbs that mostly come last in an episode. Logs of several agents have several.
        median_calls: Of the wins, or without wins, of all episodes.
        wins: By task.
    """

    verbs: list[Verb]
    arguments: list[tuple[Verb, str]]
    finish: Verb | None
    endings: set[Verb]
    median_calls: float
    wins: dict[str, list[Trace]]

    @classmethod
    def of(cls, traces: Sequence[Trace]) -> Self:
        spread = Counter(verb for trace in traces for verb in trace.by_verb if verb)
        # Of two verbs that always go together, the longer says more.
        verbs = sorted(spread, key=lambda verb: (-spread[verb], -len(verb.name), verb))[:MAX_VERBS]
        unshown = Counter(
            (verb, argument)
            for trace in traces
            for call in trace.calls
            for argument in call.unshown
            for verb in call.verbs
            if not verb.carrier and argument.isidentifier()
        )
        usual = [trace for trace in traces if trace.won] or traces
        last = Counter(verb for trace in usual for call in trace.calls[-1:] for verb in call.verbs)
        uses = {verb: sum(len(trace.by_verb.get(verb, ())) for trace in usual) for verb in verbs}
        finishes = (verb for verb in verbs if last[verb] >= 0.8 * max(len(usual), uses[verb]))
        endings = {verb for verb in verbs if last[verb] >= max(0.8 * uses[verb], 2)}
        arguments = sorted(unshown, key=lambda each: (-unshown[each], each))[:MAX_VERBS]
        wins: dict[str, list[Trace]] = {}
        for trace in traces:
            if trace.won:
                wins.setdefault(trace.task_id, []).append(trace)
        return cls(verbs, arguments, next(finishes, None), endings, median([len(t.calls) for t in usual] or [0]), wins)
