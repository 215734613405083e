"""Generalise shrunk wins into procedures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from envrig.agents.offline.commands import Command, content_words, fill_form, mentions, moves_of, verb_of, words
from envrig.agents.offline.procedures import BLANK, PROCEDURE, Argument, KeyStep, Procedure, fits
from envrig.core import Episode, Skill

Position = tuple[str, int]  # a form, and which of its things


def procedure_skills(wins: Sequence[Episode], uncovering: set[str]) -> list[Skill]:
    """One skill for each distinct sequence of key steps. The `uncovering` forms often bring things to light."""
    search = _search_forms(wins, uncovering)
    slots = _slot_positions(wins)
    procedures: dict[str, Procedure] = {}
    sources: defaultdict[str, list[Episode]] = defaultdict(list)
    for win in wins:
        key_commands = [move.command for move in moves_of(win) if move.command.form not in search]
        if not key_commands:
            continue
        pattern, steps = _abstract(win.goal, key_commands, slots)
        shape = repr([(step.form, [(a.slot, a.instance) for a in step.arguments]) for step in steps])
        if shape in procedures:
            _merge_kinds(procedures[shape].steps, steps)
        procedure = procedures.setdefault(shape, Procedure(patterns={}, steps=steps, search=search))
        procedure.patterns[pattern] = procedure.patterns.get(pattern, 0) + 1
        sources[shape].append(win)
    return [
        _skill(procedure, sources[shape])
        for shape, procedure in procedures.items()
        if not all(_outvoted(procedure, win, procedures.values()) for win in sources[shape])
    ]


def _outvoted(procedure: Procedure, win: Episode, others: Iterable[Procedure]) -> bool:
    """Another way won goals of this wording twice as often, so this win came by chance or by a detour."""
    kinds = {kind for move in moves_of(win) for kind in move.command.kinds}

    def votes(candidate: Procedure) -> int:
        # A blank that holds more than a thing's name has swallowed part of the instruction.
        return max((fit.wins for fit in fits(win.goal, candidate) if kinds.issuperset(fit.blanks)), default=0)

    return max(map(votes, others)) >= 2 * max(1, votes(procedure))


def _search_forms(wins: Sequence[Episode], uncovering: set[str]) -> list[str]:
    """Forms that mostly serve to make the next command possible. What they need differs from task to task."""
    votes: Counter[str] = Counter()
    finishing = set()
    for moves in map(moves_of, wins):
        for move, following in pairwise(moves):
            votes[move.command.form] += 1 if following.command.text not in move.before else -1
        if moves:
            votes[moves[-1].command.form] -= 1
            finishing.add(moves[-1].command.form)
    # A win may prepare the ground long before it uses it, and then the votes alone would make that a key step.
    return sorted(form for form, balance in votes.items() if balance > 0 or form in uncovering - finishing)


def _slot_positions(wins: Sequence[Episode]) -> set[Position]:
    """Positions whose thing the goal names as a rule, and not by coincidence."""
    named: defaultdict[Position, list[str]] = defaultdict(list)
    uses: Counter[Position] = Counter()
    for win in wins:
        for move in moves_of(win):
            for index, kind in enumerate(move.command.kinds):
                uses[move.command.form, index] += 1
                if mentions(content_words(win.goal), kind):
                    named[move.command.form, index].append(kind)
    return {
        position
        for position, kinds in named.items()
        if len(kinds) == uses[position] or (len(kinds) > uses[position] / 2 and len(set(kinds)) > 1)
    }


def _abstract(goal: str, commands: Sequence[Command], slots: set[Position]) -> tuple[str, list[KeyStep]]:
    """The goal with blanks for the things that the commands act on, and the commands in terms of those blanks."""
    pattern = f" {' '.join(words(goal))} "
    in_slots = {
        kind
        for command in commands
        for index, kind in enumerate(command.kinds)
        if (command.form, index) in slots and f" {kind} " in pattern
    }
    blanks: list[str] = []
    for kind in sorted(in_slots, key=lambda kind: (pattern.index(f" {kind} "), -len(kind))):
        if f" {kind} " in pattern:  # a longer name may have taken these words
            pattern = pattern.replace(f" {kind} ", f" {{{len(blanks)}}} ", 1)
            blanks.append(kind)
    instances: dict[str, dict[str, int]] = {kind: {} for kind in blanks}

    def argument(command: Command, index: int) -> Argument:
        thing, kind = command.things[index], command.kinds[index]
        if kind not in blanks or (command.form, index) not in slots:
            return Argument(kinds={kind: 1})
        return Argument(slot=blanks.index(kind), instance=instances[kind].setdefault(thing, len(instances[kind])))

    steps = [KeyStep(form=c.form, arguments=[argument(c, index) for index in range(len(c.things))]) for c in commands]
    return pattern.strip(), steps


def _merge_kinds(into: Sequence[KeyStep], more: Sequence[KeyStep]) -> None:
    for step, other in zip(into, more, strict=True):
        for argument, same in zip(step.arguments, other.arguments, strict=True):
            argument.kinds = dict(Counter(argument.kinds) + Counter(same.kinds))


def _skill(procedure: Procedure, wins: Sequence[Episode]) -> Skill:
    patterns = [pattern for pattern, _ in Counter(procedure.patterns).most_common()]
    # In plain words, a pattern lies nearer to its goals for the embedding model than with letters.
    when = "; or: ".join(BLANK.sub("something", pattern) for pattern in patterns)
    goal = BLANK.sub(lambda blank: _letter(int(blank[1])), patterns[0])
    content = f"To {goal}, do in order: {'; '.join(map(_describe, procedure.steps))}."
    if procedure.search:
        content += f" When the next of these is not possible, look around with: {', '.join(procedure.search)}."
    title = ", then ".join(verb_of(step.form) for step in procedure.steps).capitalize()
    sources = tuple(win.id for win in wins)
    return Skill(title, when, content, PROCEDURE, procedure.model_dump(), len(wins), sources)


def _letter(slot: int) -> str:
    return "XYZ"[slot] if slot < 3 else f"X{slot}_"


def _describe(step: KeyStep) -> str:
    def name(argument: Argument) -> str:
        if argument.slot is not None:
            return _letter(argument.slot) + (str(argument.instance + 1) if argument.instance else "")
        return next(iter(argument.kinds)) if len(argument.kinds) == 1 else "wherever it is possible"

    return fill_form(step.form, map(name, step.arguments))
