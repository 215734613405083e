"""How the agent brings a plan's next step within reach."""

import random
import re
from collections import Counter
from collections.abc import Sequence

from envrig.agents.offline.commands import Command, content_words, kind_of, parse
from envrig.agents.offline.knowledge import KeyStep, Whereabouts
from envrig.agents.offline.plans import Plan

_SEEN_THERE = 100.0
_NAMED = 10.0
_UNKNOWN = 0.02
_AT_HAND = 3.0
_SEARCHED = 0.001
_TRIED = 1e-6
_PATIENCE = 2


class Searcher:
    """Remembers where things were seen, and otherwise goes where skills found them before."""

    def __init__(self, goal: str, whereabouts: Sequence[Whereabouts], rng: random.Random) -> None:
        wanted = "|".join(map(re.escape, sorted(content_words(goal))))
        self._mention = re.compile(rf"\b(?:{wanted})\b(?: \d+)?")
        self._whereabouts = whereabouts
        self._rng = rng
        self._seen_at: dict[str, str] = {}
        self._searched: set[str] = set()
        self._tries: Counter[str] = Counter()
        self._at_hand: set[str] = set()

    def start_over(self) -> None:
        """A new step is pending, so places that failed the last one deserve another visit."""
        self._tries.clear()

    def choose(self, plan: Plan, step: KeyStep, listed: Sequence[Command]) -> Command | None:
        """The most promising way to look, or None once all have been tried again and again."""
        ways = [way for way in listed if way.form in plan.search_forms and self._tries[way.text] < _PATIENCE]
        in_reach = {thing for command in listed for thing in command.things}
        leads = {place for thing, place in self._seen_at.items() if thing not in in_reach and _wants(plan, step, thing)}
        chances = self._chances(plan, step)
        still_to_find = any(argument.slot is not None and not plan.is_bound(argument) for argument in step.arguments)
        if not (plan.proven or still_to_find):
            # A guessed plan is not worth a search beyond the places where its step is known to work.
            known = [way for way in ways if way.place in leads or kind_of(way.place) in chances]
            named = [way for way in ways if _wants(plan, step, way.place)]
            ways = [way for way in known + named if not self._tries[way.text]]

        def promise(way: Command) -> float:
            if way.place in leads:
                worth = _SEEN_THERE
            elif _wants(plan, step, way.place):
                worth = _NAMED
            else:
                worth = chances.get(kind_of(way.place), _UNKNOWN)
                worth *= _SEARCHED if still_to_find and way.text in self._searched else 1
            worth *= _AT_HAND if way.text in self._at_hand and way.text not in self._searched else 1
            return float(worth * _TRIED ** self._tries[way.text] * self._rng.uniform(0.9, 1.1))

        return max(ways, key=promise, default=None)

    def observe(self, command: Command, before: Sequence[str], after: Sequence[str], text: str) -> None:
        appeared = [parse(new) for new in after if new not in before]
        for thing in (*self._mention.findall(text.lower()), *(thing for new in appeared for thing in new.things[:1])):
            self._seen_at[thing] = command.place
        # Commands of the same form that vanish along with this one lead to the same spot.
        alike = {gone for gone in before if gone not in after and parse(gone).form == command.form}
        self._searched.update(alike, [command.text])
        self._tries.update(alike | {command.text})
        self._at_hand = {new.text for new in appeared if new.form != command.form} | self._at_hand.intersection(after)

    def _chances(self, plan: Plan, step: KeyStep) -> dict[str, float]:
        chances: dict[str, float] = {}
        for known in self._whereabouts:
            if any(not plan.is_bound(argument) and plan.accepts(argument, known.kind) for argument in step.arguments):
                chances |= known.chances
        if not chances:
            for argument in step.arguments:
                total = sum(argument.kinds.values())
                chances |= {kind: _UNKNOWN + count / total for kind, count in argument.kinds.items()}
        return chances


def _wants(plan: Plan, step: KeyStep, thing: str) -> bool:
    return any(plan.accepts(argument, thing) for argument in step.arguments)
