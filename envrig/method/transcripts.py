"""Episodes as text for a model to read, within a size."""

from collections.abc import Callable

from envrig.core import Episode, Step
from envrig.utils.sizes import clip

_MIN_STEP_CHARS = 240


def as_played(episode: Episode, characters: int) -> str:
    """Both sides of each step, numbered as in the store, for a designer."""

    def line(number: int, step: Step, max_chars: int) -> str:
        if step.action is None:
            return (
                f"{number}. (stage) {clip(str(step.env_action), max_chars)} -> {clip(step.observation.text, max_chars)}"
            )
        sent = clip(str(step.action), max_chars)
        if step.env_action != step.action:
            sent += f" (rewritten to: {clip(str(step.env_action), max_chars)})" if step.env_action else " (blocked)"
        return f"{number}. {sent} -> {clip(step.observation.text, max_chars)}"

    opening = episode.opening.observation.text if episode.opening else ""
    return _transcript(opening, list(episode.steps), line, _ending(episode), characters)


def as_lived(episode: Episode, characters: int) -> str:
    """What the agent sent and saw on the first task, for a miner. Nothing says what a layer did."""

    def line(number: int, step: Step, max_chars: int) -> str:
        sent = str(step.action) if step.action else f"(given) {step.env_action}"
        return f"{number}. {clip(sent, max_chars)} -> {clip(step.observation.text, max_chars)}"

    assert episode.opening and episode.opening.env_observation
    steps = [step for step in episode.steps if (step.action or step.env_action) and step.part == 0]
    # After a Stage the agent's first view is out of order, since the given steps follow here.
    opening = episode.opening.observation if all(step.action for step in steps) else episode.opening.env_observation
    ending = "The task was won." if episode.won_first_task else "The task was not won."
    return _transcript(opening.text, steps, line, ending, characters)


def _ending(episode: Episode) -> str:
    if episode.error:
        return f"The episode broke: {clip(episode.error, 1000)}"
    return f"The task was {'won' if episode.won else 'not won'}, after {len(episode.own_steps)} steps of the agent's."


def _transcript(
    opening: str, steps: list[Step], line: Callable[[int, Step, int], str], ending: str, characters: int
) -> str:
    """Shortens every step first, and then leaves out the middle ones: a failure shows at its start and its end."""
    opening = clip(opening, max(characters // 4, _MIN_STEP_CHARS))
    max_chars = max(characters - len(opening) - len(ending), 2 * _MIN_STEP_CHARS)
    each = max(max_chars // max(len(steps), 1), _MIN_STEP_CHARS) // 2
    lines = [line(number, step, each) for number, step in enumerate(steps)]
    kept = len(lines)
    while kept > 2 and sum(map(len, lines[: kept // 2] + lines[kept // 2 - kept :])) + kept > max_chars:
        kept -= 1
    if kept < len(lines):
        lines[kept // 2 : kept // 2 - kept] = [f"[{len(lines) - kept} steps left out]"]
    return "\n".join([f"Start: {opening}", *lines, ending])
