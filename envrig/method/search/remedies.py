"""Carry a wrapper that has worked on one task over to the others of its cluster."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from envrig.core import Contract, Task, Wrapper
from envrig.method.objectives.trial import Trial

_WORKED = "accepted", "too_easy"
_STRING = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"")
_TELLING_WORD = re.compile(r"\w{4,}|\d+|\b(?!the|and|for)\w{3}\b")


def remedy_for(task: Task, precedents: Sequence[Trial]) -> Wrapper | None:
    """The Contracts that have won most often. A Stage never carries over, since it is one task's own way."""
    worked = Counter(wrapper.model_dump_json() for trial in precedents for wrapper in _portable(trial, task))
    return Wrapper.model_validate_json(worked.most_common(1)[0][0]) if worked else None


def _portable(trial: Trial, task: Task) -> Iterator[Wrapper]:
    """Those that name nothing of their own task's goal that this one lacks."""
    foreign = _words(trial.brief.task.goal) - _words(task.goal)
    for candidate in trial.candidates:
        if (row := candidate.row) and row.origin != "search" and candidate.wins and candidate.ruling in _WORKED:
            contracts = [layer for layer in row.layers if isinstance(layer, Contract)]
            named = _words(" ".join(text for each in contracts for text in _STRING.findall(each.source)))
            if contracts and named.isdisjoint(foreign):
                yield row.wrapper.model_copy(update={"task_id": task.id, "layers": contracts})


def _words(text: str) -> set[str]:
    return set(_TELLING_WORD.findall(text.lower()))
