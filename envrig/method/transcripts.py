"""Episodes as text for a model to read. Only what overflows is cut, and each cut says so."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

from envrig.core import Episode, Step
from envrig.utils.sizes import MIN_PART, clip, fitted

_ENDINGS = {"steps": ", which were all that it had", "time": ", when its time ran out", "gave_up": ", and it gave up"}
_WITHHELD_NAMED = 4
_Line = Callable[[int], str]  # a step, with each of its parts cut to so many characters


def as_played(episode: Episode, characters: int) -> str:
    """Both sides of each step, numbered as in the store, for a designer."""

    def line(number: int, step: Step, cap: int) -> str:
        sent = clip(str(step.action), cap) if step.action else f"(stage) {clip(str(step.env_action), cap)}"
        if step.action and step.env_action != step.action:
            sent += f" (rewritten to: {clip(str(step.env_action), cap)})" if step.env_action else " (blocked)"
        return f"{number}. {_thought(step, cap)}{sent} -> {clip(step.observation.text, cap)}"

    opening = episode.opening.observation.text if episode.opening else ""
    lines = [partial(line, number, step) for number, step in enumerate(episode.steps)]
    return _transcript(opening, lines, partial(outcome_of, episode), characters)


def as_lived(episode: Episode, characters: int) -> str:
    """What the agent thought, sent and saw on the first task, and which choices were not its own, for a miner."""

    def line(number: int, step: Step, forced: str, cap: int) -> str:
        sent = clip(str(step.action or step.env_action), cap)
        return f"{number}. {_thought(step, cap)}{clip(forced, cap)}{sent} -> {clip(step.observation.text, cap)}"

    def ending(cap: int) -> str:
        return f"The task was {'won' if episode.won_first_task else 'not won'}.{_graded(episode, cap)}"

    assert episode.opening and episode.opening.env_observation
    steps = list(_with_what_was_forced(episode))
    # After a Stage the agent's first view is out of order, since the given steps follow here.
    opening = episode.opening.observation if all(step.action for step, _ in steps) else episode.opening.env_observation
    lines = [partial(line, number, *each) for number, each in enumerate(steps)]
    return _transcript(opening.text, lines, ending, characters)


def outcome_of(episode: Episode, characters: int) -> str:
    """How close it came."""
    if episode.error:
        return f"The episode broke: {clip(episode.error, min(characters, 1000))}"
    steps = f"after {len(episode.own_steps)} steps of the agent's{_ENDINGS.get(episode.ending or '', '')}"
    if not episode.verdict:
        return f"It ended {steps}."
    return f"The task was {'won' if episode.won else 'not won'}, {steps}.{_graded(episode, characters)}"


def _graded(episode: Episode, cap: int) -> str:
    if not (verdict := episode.verdict):
        return ""
    score = f" Its score: {verdict.score:.3g}." if verdict.score != verdict.success else ""
    return score + (f" The grader said: {clip(verdict.feedback, cap)}" if verdict.feedback else "")


def _thought(step: Step, cap: int) -> str:
    beside = step.message if step.action and step.action.speech is None else None
    thought = " ".join(filter(None, (step.reasoning, beside)))
    return f"(thinks: {clip(thought, cap)}) " if thought else ""


def _with_what_was_forced(episode: Episode) -> Iterator[tuple[Step, str]]:
    """A run of steps for which the same commands were withheld names them once."""
    assert episode.opening
    staged = [step for step in episode.steps if not step.action]
    yield from ((step, "(given) ") for step in staged if step.env_action and step.part == 0)
    listed, named = (staged[-1] if staged else episode.opening).env_observation, list[str]()
    for before, step in pairwise([episode.opening, *(step for step in episode.own_steps if step.part == 0)]):
        withheld = sorted(set((listed and listed.actions) or ()).difference(before.observation.actions or ()))
        forced = f"(not offered: {_some_of(withheld)}) " if withheld and withheld != named else ""
        if step.env_action != step.action:
            forced += f"(replaced by {step.env_action}) " if step.env_action else "(refused) "
        yield step, forced
        listed, named = step.env_observation or listed, withheld


def _some_of(commands: Sequence[str]) -> str:
    more = len(commands) - _WITHHELD_NAMED
    return "; ".join(commands[:_WITHHELD_NAMED]) + f"; {more} more" * (more > 0)


def _transcript(opening: str, lines: Sequence[_Line], ending: _Line, characters: int) -> str:
    """Shortens the longest parts first, and then leaves out the middle steps: a failure shows at its start and end."""

    def whole(cap: int) -> str:
        return "\n".join([f"Start: {clip(opening, 4 * cap)}", *(line(cap) for line in lines), ending(4 * cap)])

    def without_middle(kept: int) -> str:
        gap = f"[{len(lines) - kept} steps left out]"
        return "\n".join([first, *short[: kept // 2], gap, *short[kept // 2 - kept :], last])

    if len(text := fitted(whole, characters)) <= characters or len(lines) <= 2:
        return text
    first, last = f"Start: {clip(opening, 4 * MIN_PART)}", ending(4 * MIN_PART)
    short = [line(MIN_PART) for line in lines]
    shorter = map(without_middle, range(len(lines) - 1, 2, -1))
    return next((text for text in shorter if len(text) <= characters), without_middle(2))
