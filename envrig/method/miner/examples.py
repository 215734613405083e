"""Short wins as solved cases. Small models follow those better than rules, and writing them takes no model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envrig.core import Episode, Skill
from envrig.core.skill import EXAMPLE
from envrig.utils.sizes import clip, fitted

MAX_CHARACTERS = 1200
_TITLE, _ARROW = "What won before", " -> "
_MIN_EXAMPLES, _ROUTINE_SHARE = 3, 0.75

_Way = list[tuple[str, str]]  # actions and their replies


def example_of(episodes: Sequence[Episode]) -> Skill | None:
    """From the shortest of the wins with the most kinds of step, since a lucky guess skips the checks."""
    ways = {episode.id: _way_of(episode) for episode in episodes if episode.won_first_task}
    kinds = {key: {action.replace("(", " ").split(" ")[0] for action, _ in way} for key, way in ways.items()}
    for key in sorted(ways, key=lambda key: (-len(kinds[key]), len(ways[key]), key)):
        if ways[key] and len(text := _written(ways[key])) <= MAX_CHARACTERS:
            return Skill(_TITLE, clip(episodes[0].goal, 300), text, EXAMPLE, sources=(key,))
    return None


def condensed(skills: Sequence[Skill]) -> Iterator[Skill]:
    """Where wins share a routine and differ in one decision, an example is only that, and what it rested on."""
    ways = [_read(skill) for skill in skills]
    examples = list(filter(None, ways))
    counts = Counter(text for way in examples for text in {text for exchange in way for text in exchange})
    routine = {text for text, count in counts.items() if count >= max(_ROUTINE_SHARE * len(examples), _MIN_EXAMPLES)}
    for skill, way in zip(skills, ways, strict=True):
        seen = " ".join(dict.fromkeys(reply for _, reply in way[:-1] if reply not in routine))
        if seen and all(action in routine for action, _ in way[:-1]):
            skill = replace(skill, content=f'If you see "{seen}", then do {way[-1][0]}')
        yield skill


def _way_of(win: Episode) -> _Way:
    """What the bare environment got and said, less errors and immediate repeats."""
    way: _Way = []
    for step in win.steps:
        if step.env_observation and not step.env_observation.error and step.part == 0:
            exchange = str(step.env_action), step.env_observation.text
            way += [exchange] * (way[-1:] != [exchange])
    return way


def _written(way: _Way) -> str:
    def lines(cap: int) -> str:
        return "\n".join(" ".join(f"{action}{_ARROW}{clip(reply, cap)}".split()) for action, reply in way)

    return fitted(lines, MAX_CHARACTERS)


def _read(skill: Skill) -> _Way:
    lines = skill.content.splitlines() if (skill.kind, skill.title) == (EXAMPLE, _TITLE) else []
    return [line.partition(_ARROW)[::2] for line in lines] if all(n.count(_ARROW) < 2 for n in lines) else []
