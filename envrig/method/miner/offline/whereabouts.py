"""Learn where things turn up, from wins and losses alike."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from envrig.agents.offline.commands import first_listed, kind_of, moves_of, things_in
from envrig.agents.offline.procedures import WHEREABOUTS, Whereabouts
from envrig.core import Episode, Skill

# A place never seen counts as if it had been searched twice, with this chance.
_PRIOR_CHANCE, _PRIOR_VISITS = 0.02, 2


@dataclass
class Sightings:
    """The places visited in one task. For each kind of thing, the places that had it and an episode that saw it."""

    visited: list[str] = field(default_factory=list)
    found: dict[str, dict[str, str]] = field(default_factory=dict)

    def joined(self, later: "Sightings") -> "Sightings":
        found = {kind: later.found.get(kind, {}) | self.found.get(kind, {}) for kind in self.found | later.found}
        return Sightings(sorted({*self.visited, *later.visited}), found)


def sightings_in(episodes: Sequence[Episode]) -> Sightings:
    result, visited = Sightings(), set()
    for episode in episodes:
        # Only first sightings count: after that, the agent may have moved the thing itself.
        known = things_in(first_listed(episode))
        for move in moves_of(episode):
            visited.add(move.command.place)
            for command in move.enabled:
                for thing in command.things[:1]:
                    if thing not in known:
                        known.add(thing)
                        result.found.setdefault(kind_of(thing), {}).setdefault(move.command.place, episode.id)
    return Sightings(sorted(visited), result.found)


def whereabouts_skills(tasks: Sequence[Sightings]) -> list[Skill]:
    by_kind = defaultdict(list)
    for each in tasks:
        for kind in each.found:
            by_kind[kind].append(each)
    return [_skill(kind, by_kind[kind]) for kind in sorted(by_kind)]


def _skill(kind: str, tasks: Sequence[Sightings]) -> Skill:
    visits = Counter(kind_of(place) for each in tasks for place in each.visited)
    finds = Counter(kind_of(place) for each in tasks for place in each.found[kind])
    chances = {
        place: round((finds[place] + _PRIOR_CHANCE * _PRIOR_VISITS) / (visits[place] + _PRIOR_VISITS), 4)
        for place in sorted(visits)
    }
    likeliest = sorted(finds, key=lambda place: (-chances[place], place))[:5]
    return Skill(
        title=f"Finding {kind}",
        when=f"looking for {kind}",
        content=f"Look for {kind} in this order: {', '.join(likeliest)}.",
        kind=WHEREABOUTS,
        data=Whereabouts(kind=kind, chances=chances).model_dump(),
        support=len(tasks),
        sources=tuple(sorted({episode for each in tasks for episode in each.found[kind].values()})),
    )
