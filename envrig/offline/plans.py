"""A procedure, fitted to the goal at hand."""

import re
from collections.abc import Sequence

from envrig.offline.commands import Command, content_words, kind_of, names, words
from envrig.offline.knowledge import BLANK, Argument, KeyStep, Procedure


class Plan:
    """Tracks which step is next, and which things the goal's words have turned out to mean."""

    def __init__(self, procedure: Procedure, blanks: dict[int, frozenset[str]], proven: bool) -> None:
        self.proven = proven
        self.search_forms = frozenset(procedure.search)
        self._steps = procedure.steps
        self._blanks = blanks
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


def plans_for(goal: str, procedures: Sequence[Procedure]) -> list[Plan]:
    """One plan per procedure, in the order to try them.

    First come those with most wins on goals worded like this one, then those that ask for nothing that the goal
    does not mention, and then the rest in the order given.
    """
    ranked = []
    for procedure in procedures:
        wins, blanks = fit(goal, procedure)
        implied = any(content_words(BLANK.sub("", pattern)) <= content_words(goal) for pattern in procedure.patterns)
        ranked.append(((-wins, not implied), Plan(procedure, blanks, proven=wins > 0)))
    return [plan for _, plan in sorted(ranked, key=lambda entry: entry[0])]


def fit(goal: str, procedure: Procedure) -> tuple[int, dict[int, frozenset[str]]]:
    """The wins on this very wording, and the words that may fill each blank."""
    spoken = words(goal)
    # Where no pattern lines up, the blanks are among the words that the patterns don't account for, in their order.
    unexplained = content_words(goal).difference(*map(words, procedure.patterns))
    spare = [word for word in spoken if word in unexplained]
    count = len(BLANK.findall(next(iter(procedure.patterns))))
    best = 0, {slot: frozenset(spare[slot : len(spare) - count + slot + 1]) for slot in range(count)}
    for pattern, wins in procedure.patterns.items():
        parts = pattern.split()
        expression = " ".join("(.+?)" if BLANK.fullmatch(part) else re.escape(part) for part in parts)
        if match := re.fullmatch(expression, " ".join(spoken)):
            filled = zip(BLANK.findall(pattern), match.groups(), strict=True)
            # A blank that swallows extra words may have swallowed part of the instruction.
            lined_up = wins * (len(parts) == len(spoken)), {int(slot): frozenset(text.split()) for slot, text in filled}
            best = lined_up if lined_up[0] >= best[0] else best
    return best
