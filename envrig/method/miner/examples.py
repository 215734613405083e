"""A short win as a solved case. Small models follow those better than rules, and writing one takes no model."""

from collections.abc import Sequence

from envrig.core import Episode, Skill
from envrig.core.skill import EXAMPLE
from envrig.utils.sizes import clip, fitted

MAX_CHARACTERS = 1200


def example_of(episodes: Sequence[Episode]) -> Skill | None:
    """From the win with the fewest steps among those with the most kinds of step, since a guess skips the checks."""
    ways = {episode.id: _way_of(episode) for episode in episodes if episode.won_first_task}
    by_merit = sorted(ways, key=lambda key: (-len({_verb(action) for action, _ in ways[key]}), len(ways[key]), key))
    for key in by_merit:
        if ways[key] and len(text := _written(ways[key])) <= MAX_CHARACTERS:
            return Skill("A solved task", clip(episodes[0].goal, 300), text, EXAMPLE, sources=(key,))
    return None


def _way_of(win: Episode) -> list[tuple[str, str]]:
    """What the bare environment got and said, less errors and immediate repeats."""
    way: list[tuple[str, str]] = []
    for step in win.steps:
        if step.env_observation and not step.env_observation.error and step.part == 0:
            exchange = str(step.env_action), step.env_observation.text
            way += [exchange] * (way[-1:] != [exchange])
    return way


def _verb(action: str) -> str:
    return action.replace("(", " ").split(" ")[0]


def _written(way: Sequence[tuple[str, str]]) -> str:
    return fitted(lambda cap: "".join(f"\n{action} -> {clip(reply, cap)}" for action, reply in way), MAX_CHARACTERS)
