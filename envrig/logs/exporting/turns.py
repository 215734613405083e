"""An episode's steps, grouped as the agent's replies held them."""

from collections.abc import Iterator

from envrig.core import Episode, Step
from envrig.logs.formats.transcript import is_speech


def turns_of(episode: Episode) -> Iterator[list[Step]]:
    """Each action of a Stage is a group of its own."""
    turn: list[Step] = []
    for step in episode.steps:
        if turn and not (step.action and turn[-1].action and step.turn is not None and step.turn == turn[-1].turn):
            yield turn
            turn = []
        turn.append(step)
    if turn:
        yield turn


def is_prose(turn: list[Step]) -> bool:
    return len(turn) == 1 and is_speech(turn[0])
