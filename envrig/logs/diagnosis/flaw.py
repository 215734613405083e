"""What a kind of flaw has to provide, and what it may know of the logs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import ClassVar, Literal, NamedTuple, Self

from envrig.core import Contract
from envrig.logs.diagnosis.traces import Trace, Verb

MAX_VERBS = 50


@dataclass(frozen=True)
class Customs:
    """What is usual in these logs.

    Attributes:
        verbs: Those in the most episodes.
        arguments: Those that ever held an identifier that nothing had shown, each with its tool.
        finish: The verb that most episodes end with and that is rare elsewhere, if there is one.
        calls: How many calls a win takes, or without wins, any episode.
        wins: By task.
    """

    verbs: list[Verb]
    arguments: list[tuple[Verb, str]]
    finish: Verb | None
    calls: float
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
        arguments = sorted(unshown, key=lambda each: (-unshown[each], each))[:MAX_VERBS]
        wins: dict[str, list[Trace]] = {}
        for trace in traces:
            if trace.won:
                wins.setdefault(trace.task_id, []).append(trace)
        return cls(verbs, arguments, next(finishes, None), median(len(trace.calls) for trace in usual), wins)


class Words(NamedTuple):
    """A flaw as a cluster's name, and the title, occasion and advice of the lesson that it teaches."""

    name: str
    title: str
    when: str
    advice: str


@dataclass(frozen=True)
class Flaw(ABC):
    """Something that an agent does, or leaves undone.

    Attributes:
        NATURE: A fault is wrong in itself. An omission is wrong where wins do otherwise. A sign may only mark the
            harder tasks, and so is never reported on weak evidence.
        WEIGHT: Among flaws that cover the same losses, the one that says more is to win.
    """

    NATURE: ClassVar[Literal["fault", "omission", "sign"]]
    WEIGHT: ClassVar[float]

    verb: Verb | None

    @classmethod
    @abstractmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]: ...

    @abstractmethod
    def steps_in(self, trace: Trace) -> list[int] | None:
        """The steps that show the flaw, or None if the episode is free of it."""

    @property
    @abstractmethod
    def words(self) -> Words: ...

    @property
    def occasion(self) -> Hashable:
        """Equal for flaws that can show in the same episodes: by default, in those that use this verb."""
        return self.verb

    def can_show_in(self, trace: Trace) -> bool:
        """Only such episodes are compared."""
        return self.occasion in trace.by_verb

    @property
    def contract(self) -> Contract | None:
        return None

    def _ready(self, use: str, **args: str | int) -> Contract:
        return Contract(use=use, args={**args, "message": self.words.advice})
