"""Flaws that show only beside the wins of the same task."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from envrig.logs.diagnosis.flaw import Customs, Flaw, Words
from envrig.logs.diagnosis.traces import Trace, Verb


def _made(trace: Trace, verb: Verb) -> set[int]:
    return {call.sent for call in trace.by_verb.get(verb, ()) if not call.failed}


class _Precedent:
    """The calls of one verb that the wins of one task agree on."""

    def __init__(self, wins: Sequence[Trace], verb: Verb) -> None:
        self._verb, self._wins = verb, len(wins)
        self.makers = Counter(sent for win in wins for sent in _made(win, verb))
        self._common = [sent for sent, count in self.makers.items() if count >= len(wins) - 1]

    def expected_of(self, trace: Trace) -> set[int]:
        """The calls that every other win makes. A win is no precedent for itself."""
        own = _made(trace, self._verb) if trace.won else set()
        return {sent for sent in self._common if 0 < self.makers[sent] - (sent in own) == self._wins - trace.won}


@dataclass(frozen=True)
class Departs(Flaw):
    NATURE, WEIGHT = "fault", 0.4

    verb: Verb
    precedents: dict[str, _Precedent] = field(compare=False, repr=False)

    @classmethod
    def candidates(cls, customs: Customs) -> Iterator[Self]:
        """Only verbs on which wins can be checked against each other. In others, they may differ as much as losses."""
        for verb in customs.verbs:
            used = {task: wins for task, wins in customs.wins.items() if any(verb in win.by_verb for win in wins)}
            flaw = cls(verb, {task: _Precedent(wins, verb) for task, wins in used.items()})
            if any(flaw.can_show_in(win) for wins in used.values() for win in wins):
                yield flaw

    @property
    def occasion(self) -> Hashable:
        return self

    def can_show_in(self, trace: Trace) -> bool:
        return trace.task_id in self.precedents and bool(self.precedents[trace.task_id].expected_of(trace))

    def steps_in(self, trace: Trace) -> list[int] | None:
        precedent = self.precedents.get(trace.task_id)
        if not precedent or precedent.expected_of(trace) <= _made(trace, self.verb):
            return None
        unheard_of = [call.t for call in trace.by_verb.get(self.verb, ()) if call.sent not in precedent.makers]
        return unheard_of or [trace.last_step]

    @property
    def words(self) -> Words:
        return Words(
            f"leaves out or alters a call of {self.verb} that the wins of the same task make",
            f"Get every call of {self.verb} right",
            f"The task may need {self.verb}.",
            f"List each call of {self.verb} that the task needs. Check its arguments, and leave none out.",
        )
