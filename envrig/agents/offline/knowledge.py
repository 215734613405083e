"""What the offline miner writes into `Skill.data`, and the offline agent reads."""

import re

from pydantic import BaseModel

PROCEDURE = "procedure"
WHEREABOUTS = "whereabouts"
HABITS = "habits"
BLANK = re.compile(r"\{(\d+)\}")  # in a goal pattern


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


class Habits(BaseModel):
    """What to do when.

    Attributes:
        readings: The shapes of the commands whose replies are worth remembering.
        weights: For each way to see a command, how much each condition speaks for it.
    """

    readings: list[str]
    weights: dict[str, dict[str, float]]
