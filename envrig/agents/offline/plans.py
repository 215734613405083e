"""A procedure, fitted to the goal at hand."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envrig.agents.offline.commands import Command, content_words, kind_of, names, words
from envrig.agents.offline.knowledge import BLANK, Argument, KeyStep, Procedure

_IMPLIED, _SHORTENED, _REMOTE = range(3)  # kinds of guess, the best first


class Plan:
    """Tracks which step is next, and which things the goal's words have turned out to mean."""

    def __init__(self, procedure: Procedure, blanks: Sequence[str], proven: bool) -> None:
        self.proven = proven
        self.search_forms = frozenset(procedure.search)
        self._steps = procedure.steps
        self._blanks = [frozenset(blank.split()) for blank in blanks]
        self._bound: dict[tuple[int, int], str] = {}
        self._position = 0

    @property
    def pending(self) -> KeyStep | None:
        return self._steps[self._position] if self._position < len(self._steps) else None

    def is_bound(self, argument: Argument) -> bool:
        return (argument.slot, argument.instance) in self._bound

    def accepts(self, argument: Argument, thing: str) -> bool:
        """Whether the goal asks for this thing in the argument's place."""
        if argument.slot is None:
            return False
        if bound := self._bound.get((argument.slot, argument.instance)):
            return thing == bound
        kind = kind_of(thing)
        return names(self._blanks[argument.slot], kind) and not any(
            thing == other or (slot != argument.slot and kind == kind_of(other))
            for (slot, _), other in self._bound.items()
        )

    def is_next(self, command: Command) -> bool:
        step = self.pending
        if step is None or command.form != step.form:
            return False
        pairs = list(zip(step.arguments, command.things, strict=True))
        if any(argument.slot is not None for argument in step.arguments):
            return all(argument.slot is None or self.accepts(argument, thing) for argument, thing in pairs)
        return all(kind_of(thing) in argument.kinds for argument, thing in pairs)

    def advance(self, command: Command) -> None:
        for argument, thing in zip(self._steps[self._position].arguments, command.things, strict=True):
            if argument.slot is not None:
                self._bound[argument.slot, argument.instance] = thing
        self._position += 1

    def resume_after(self, done: Sequence[Command]) -> None:
        """Skip the first steps if an earlier plan did them, and nothing has touched those things since."""
        standing = list({command.things[:1]: command for command in done}.values())
        while self._position < len(self._steps) - 1 and (command := next(filter(self.is_next, standing), None)):
            self.advance(command)


class Fit(NamedTuple):
    """How a goal lines up with a pattern: the words that they share, the pattern's wins, and what fills each blank."""

    shared_words: int
    wins: int
    blanks: list[str]


def fits(goal: str, procedure: Procedure) -> Iterator[Fit]:
    for pattern, wins in procedure.patterns.items():
        parts = pattern.split()
        expression = " ".join("(.+?)" if BLANK.fullmatch(part) else re.escape(part) for part in parts)
        if match := re.fullmatch(expression, " ".join(words(goal))):
            yield Fit(len(parts) - len(match.groups()), wins, list(match.groups()))


def plans_for(goal: str, procedures: Sequence[Procedure]) -> list[Plan]:
    """One plan per procedure, in the order to try them.

    First come those that won goals worded like this one, then those that ask for nothing that the goal does not
    mention, and then the rest in the order given.
    """
    ranked = []
    for procedure in procedures:
        fit = max(fits(goal, procedure), default=None) or Fit(0, 0, _guess_blanks(goal, procedure))
        implied = any(content_words(BLANK.sub("", pattern)) <= content_words(goal) for pattern in procedure.patterns)
        rank = (-fit.shared_words, -fit.wins, _IMPLIED if implied else _REMOTE)
        ranked.append((rank, Plan(procedure, fit.blanks, proven=fit.wins > 0)))
    for procedure in _bare_ends(procedures):
        ranked.append(((0, 0, _SHORTENED), Plan(procedure, _guess_blanks(goal, procedure), proven=False)))
    return [plan for _, plan in sorted(ranked, key=lambda entry: entry[0])]


def _bare_ends(procedures: Sequence[Procedure]) -> Iterator[Procedure]:
    """Procedures without their middle steps, since the goal may be a simpler one than any that was won."""
    known = {tuple(step.form for step in procedure.steps) for procedure in procedures}
    for procedure in procedures:
        ends = [procedure.steps[0], procedure.steps[-1]]
        if len(procedure.steps) > 2 and (forms := (ends[0].form, ends[1].form)) not in known:
            known.add(forms)
            yield procedure.model_copy(update={"steps": ends})


def _guess_blanks(goal: str, procedure: Procedure) -> list[str]:
    """For each blank, the words that may fill it: those that the patterns don't account for, kept in their order."""
    unexplained = content_words(goal).difference(*map(words, procedure.patterns))
    spare = [word for word in words(goal) if word in unexplained]
    count = len(BLANK.findall(next(iter(procedure.patterns))))
    return [" ".join(spare[slot : len(spare) - count + slot + 1]) for slot in range(count)]
