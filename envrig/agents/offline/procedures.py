"""Procedures and whereabouts as the miner writes them into `Skill.data`, and how the agent follows them."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from envrig.agents.offline.commands import Command, Move, content_words, kind_of, mentions, parse, things_in, words

PROCEDURE, WHEREABOUTS = "procedure", "whereabouts"  # as `Skill.kind`
BLANK = re.compile(r"\{(\d+)\}")  # in a goal pattern
_IMPLIED, _SHORTENED, _REMOTE = range(3)  # kinds of guess, the best first

# How promising a place is to search, and then the factors on that.
_SEEN_THERE, _NAMED, _UNKNOWN = 100.0, 10.0, 0.02
_AT_HAND, _SEARCHED, _TRIED = 3.0, 0.001, 1e-6
_MAX_TRIES = 2


class Argument(BaseModel):
    """A thing in a key step.

    Attributes:
        slot: Which blank of the goal pattern names it. None if the goal leaves it open.
        instance: Tells apart several things that one blank names.
        kinds: For an open argument, how often each kind of thing served.
    """

    slot: int | None = None
    instance: int = 0
    kinds: dict[str, int] = {}


class KeyStep(BaseModel):
    form: str
    arguments: list[Argument]


class Procedure(BaseModel):
    """Steps that won goals of some patterns.

    Attributes:
        patterns: Goals with `{0}`, `{1}` for the things that they name, and how many wins each had.
        steps: What has to be done, in order.
        search: The forms of the commands that bring a step within reach.
    """

    patterns: dict[str, int]
    steps: list[KeyStep]
    search: list[str]


class Whereabouts(BaseModel):
    """The chance of finding a thing of this kind at one place of each kind."""

    kind: str
    chances: dict[str, float]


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

    def is_unbound(self, argument: Argument) -> bool:
        """Whether the goal names the argument, and no step has yet settled which thing that is."""
        return argument.slot is not None and (argument.slot, argument.instance) not in self._bound

    def accepts(self, argument: Argument, thing: str) -> bool:
        """Whether the goal asks for this thing in the argument's place."""
        if argument.slot is None:
            return False
        if bound := self._bound.get((argument.slot, argument.instance)):
            return thing == bound
        kind = kind_of(thing)
        return mentions(self._blanks[argument.slot], kind) and not any(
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
    for procedure in _shortened(procedures):
        ranked.append(((0, 0, _SHORTENED), Plan(procedure, _guess_blanks(goal, procedure), proven=False)))
    return [plan for _, plan in sorted(ranked, key=lambda entry: entry[0])]


def _shortened(procedures: Sequence[Procedure]) -> Iterator[Procedure]:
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


class ProcedureFollower:
    """Tries the plans for a goal in turn. It takes the next key step when that is listed, and searches until then.

    It searches where it has seen the thing, and otherwise where skills found such things before.
    """

    def __init__(
        self, goal: str, procedures: Sequence[Procedure], whereabouts: Sequence[Whereabouts], rng: random.Random
    ) -> None:
        self._plans = plans_for(goal, procedures)
        self._whereabouts = whereabouts
        self._rng = rng
        goal_words = "|".join(map(re.escape, sorted(content_words(goal))))
        self._goal_thing = re.compile(rf"\b(?:{goal_words})\b(?: \d+)?")
        self._key_steps_done: list[Command] = []
        self._seen_at: dict[str, str] = {}
        self._searched: set[str] = set()
        self._at_hand: set[str] = set()
        self._tries: Counter[str] = Counter()  # for the pending step: a new one makes each place worth another visit

    def choose(self, listed: Sequence[Command]) -> Command | None:
        """None once every plan has run out."""
        while self._plans:
            plan = self._plans[0]
            if command := next(filter(plan.is_next, listed), None):
                plan.advance(command)
                self._key_steps_done.append(command)
                self._tries.clear()
                return command
            if plan.pending and (command := self._search(plan, plan.pending, listed)):
                return command
            del self._plans[0]
            self._tries.clear()
            if self._plans:
                self._plans[0].resume_after(self._key_steps_done)
        return None

    def observe(self, move: Move) -> None:
        if not self._plans:
            return
        command, enabled = move.command, move.enabled
        in_reply = self._goal_thing.findall(move.reply.lower())
        for thing in (*in_reply, *(new.things[0] for new in enabled if new.things)):
            self._seen_at[thing] = command.place
        # Commands of the same form that vanish along with this one lead to the same place.
        gone = set(move.before).difference(move.after)
        alike = {command.text, *(text for text in gone if parse(text).form == command.form)}
        self._searched.update(alike)
        self._tries.update(alike)
        self._at_hand.intersection_update(move.after)
        self._at_hand.update(new.text for new in enabled if new.form != command.form)

    def _search(self, plan: Plan, step: KeyStep, listed: Sequence[Command]) -> Command | None:
        """The most promising way to bring the step within reach, or None once all have been tried again and again."""

        def is_wanted(thing: str) -> bool:
            return any(plan.accepts(argument, thing) for argument in step.arguments)

        ways = [way for way in listed if way.form in plan.search_forms and self._tries[way.text] < _MAX_TRIES]
        in_reach = things_in(listed)
        leads = {place for thing, place in self._seen_at.items() if thing not in in_reach and is_wanted(thing)}
        chances = self._chances(plan, step)
        still_to_find = any(map(plan.is_unbound, step.arguments))
        if not (plan.proven or still_to_find):
            # A guessed plan is not worth a search beyond the places where its step is known to work.
            known = [way for way in ways if way.place in leads or kind_of(way.place) in chances]
            named = [way for way in ways if is_wanted(way.place)]
            ways = [way for way in known + named if not self._tries[way.text]]

        def score(way: Command) -> float:
            if way.place in leads:
                worth = _SEEN_THERE
            elif is_wanted(way.place):
                worth = _NAMED
            else:
                worth = chances.get(kind_of(way.place), _UNKNOWN)
                worth *= _SEARCHED if still_to_find and way.text in self._searched else 1
            worth *= _AT_HAND if way.text in self._at_hand and way.text not in self._searched else 1
            return float(worth * _TRIED ** self._tries[way.text] * self._rng.uniform(0.9, 1.1))

        return max(ways, key=score, default=None)

    def _chances(self, plan: Plan, step: KeyStep) -> dict[str, float]:
        """By kind of place: of finding what the step still needs, or else of being where such a step was taken."""
        chances: dict[str, float] = {}
        for known in self._whereabouts:
            if any(plan.is_unbound(argument) and plan.accepts(argument, known.kind) for argument in step.arguments):
                chances |= known.chances
        if not chances:
            for argument in step.arguments:
                total = sum(argument.kinds.values())
                chances |= {kind: _UNKNOWN + count / total for kind, count in argument.kinds.items()}
        return chances
