"""The code of the offline designer's Contracts. Each is a few constants, and then code that never varies."""

import re
from dataclasses import asdict, dataclass, field

from envrig.core import Contract, Layer
from envrig.core.library import with_constants


@dataclass(frozen=True)
class Focus:
    """Hides and blocks commands that stray from the goal.

    Attributes:
        targets: The goal's words for the things to be handled.
        places: The goal's other words.
        stray_verbs: Refused unless used on a target.
        undo_verbs: Refused on a target, unless the command also names one of `places`.
        gated_verbs: Refused on a target until a verb outside `routine_verbs` has been used on one.
        routine_verbs: What failed episodes did to targets anyway.
        no_circles: No command is repeated until a target is next handled, and of look-alikes that differ in a
            number, a second comes only after the other kinds have had their turn.
    """

    targets: list[str]
    places: list[str] = field(default_factory=list)
    stray_verbs: list[str] = field(default_factory=list)
    undo_verbs: list[str] = field(default_factory=list)
    gated_verbs: list[str] = field(default_factory=list)
    routine_verbs: list[str] = field(default_factory=list)
    no_circles: bool = False

    def layers(self) -> list[Layer]:
        """Its Contract, or nothing if that would refuse no command."""
        if self.stray_verbs or self.undo_verbs or self.gated_verbs or self.no_circles:
            return [Contract(code=with_constants(_FOCUS, **asdict(self)))]
        return []


def starting_with(*verbs: str) -> str:
    """A pattern for the commands of these verbs."""
    return rf"(?i)^(?:{'|'.join(map(re.escape, verbs))})\b"


def block_losing_commands(never: list[str], only_once: list[str], last_verbs: list[str]) -> Contract:
    """Hides and blocks commands that have lost the task. `last_verbs` wait until each other verb was tried."""
    return Contract(code=with_constants(_BLOCK_LOSING, never=never, only_once=only_once, last_verbs=last_verbs))


_FOCUS = """
import re

handled = []  # (verb, target) pairs
tried = set()  # other commands, since a target was last handled
tried_kinds = set()
listed_first = set()
readings = {}


def read(command):
    if command not in readings:
        verb, *rest = re.findall(r"[\\w./'-]+", re.sub(r"\\w+=", "", command.lower())) or [""]
        targets = [" ".join(rest[at : at + 2]) for at, word in enumerate(rest) if word in TARGETS]
        kind = command.rstrip("0123456789")
        readings[command] = verb, targets[0] if targets else None, any(word in PLACES for word in rest), kind
    return readings[command]


def refused(command):
    verb, target, names_place, kind = read(command)
    if target is None:
        circling = command in tried or (kind in tried_kinds and command in listed_first)
        return verb in STRAY_VERBS or (NO_CIRCLES and circling)
    if verb in GATED_VERBS and all(used in ROUTINE_VERBS for used, _ in handled):
        return True
    return not names_place if verb in UNDO_VERBS else NO_CIRCLES and (verb, target) in handled


def filter_action(action, state, memory):
    command = command_of(action)
    if refused(command):
        return {"block": "That does not bring the task any closer."}
    verb, target, _, kind = read(command)
    if target is None:
        tried.add(command)
        tried_kinds.add(kind)
    else:
        handled.append((verb, target))
        tried.clear()
        tried_kinds.clear()
    return action


def filter_observation(observation, state, memory):
    listed = observation["actions"]
    if not listed:
        return observation
    if not listed_first:
        listed_first.update(listed)
    allowed = [command for command in listed if not refused(command)]
    for used_up in (tried_kinds, tried):
        if not allowed:
            used_up.clear()
            allowed = [command for command in listed if not refused(command)]
    return {"text": observation["text"], "actions": allowed or listed}
"""

_BLOCK_LOSING = """
done = set()
listed = []


def verb_of(command):
    return command.lower().replace("(", " ").split(" ")[0]


def refused(command):
    if command in NEVER or (command in ONLY_ONCE and command in done):
        return True
    untried = {verb_of(each) for each in listed} - {verb_of(each) for each in done}
    return verb_of(command) in LAST_VERBS and any(verb not in LAST_VERBS for verb in untried)


def filter_action(action, state, memory):
    if refused(command_of(action)):
        return {"block": "That cannot be done now."}
    done.add(command_of(action))
    return action


def filter_observation(observation, state, memory):
    if observation["actions"] is None:
        return observation
    listed.clear()
    listed.extend(observation["actions"])
    return {"text": observation["text"], "actions": [each for each in listed if not refused(each)] or listed}
"""
