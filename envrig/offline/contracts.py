"""The code of the offline designer's Contracts."""

import re
from collections.abc import Collection

from envrig.core.layers import Contract

_FOCUS = """import re

GOAL_WORDS = {goal!r}
# Refused unless the goal names the thing acted on.
ONLY_ON_GOAL_THINGS = {off_goal!r}
# Refused on a thing of the goal, unless the goal names every thing involved.
ONLY_AS_THE_GOAL_SAYS = {undoing!r}
MOST_REPEATS = {most_repeats!r}


def named_in(command, patterns):
    for pattern in patterns:
        match = re.fullmatch(pattern, command.lower())
        if match:
            return [all(w in GOAL_WORDS or w.isdigit() for w in thing.split()) for thing in match.groups()]
    return None


def off_track(command):
    named = named_in(command, ONLY_ON_GOAL_THINGS)
    if named is not None and not any(named[:1]):
        return True
    named = named_in(command, ONLY_AS_THE_GOAL_SAYS)
    return named is not None and any(named[:1]) and not all(named)


def refused(command, memory):
    if command not in memory:
        memory[command] = off_track(command)
    return memory[command]


def filter_action(action, state, memory):
    command = str(action["args"].get("text"))
    if refused(command, memory):
        return {{"block": "That does not bring the task any closer."}}
    uses = memory[("uses", command)] = memory.get(("uses", command), 0) + 1
    memory[command] = uses == MOST_REPEATS
    return action


def filter_observation(observation, state, memory):
    if observation["actions"]:
        observation["actions"] = [command for command in observation["actions"] if not refused(command, memory)]
    return observation
"""

_JAM = """VERBS = {verbs!r}
FAILURES = {failures!r}


def filter_action(action, state, memory):
    verb = str(action["args"].get("text", action["name"])).lower().split(" ")[0]
    memory[verb] = memory.get(verb, 0) + 1
    if verb in VERBS and memory[verb] <= FAILURES:
        return {{"block": "That did not work this time."}}
    return action
"""


def focus(
    goal: Collection[str], off_goal: Collection[str], undoing: Collection[str], most_repeats: int | None
) -> Contract:
    """Hides and blocks commands of the given forms where they stray from the goal."""
    patterns = {"off_goal": _patterns(off_goal), "undoing": _patterns(undoing)}
    return Contract(code=_FOCUS.format(goal=sorted(goal), most_repeats=most_repeats, **patterns))


def jam(verbs: Collection[str], failures: int) -> Contract:
    """Fails the first uses of each verb, so that the agent has to notice and try again."""
    return Contract(code=_JAM.format(verbs=sorted(verbs), failures=failures))


def _patterns(forms: Collection[str]) -> list[str]:
    return [" ".join("(.+)" if token == "_" else re.escape(token) for token in form.split()) for form in sorted(forms)]
