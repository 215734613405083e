"""Ready Contracts. Each is its arguments as constants, and then code that never varies.

A pattern is a regular expression, searched for in an action as it is listed.
"""

import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, PositiveInt

from envrig.utils.errors import suggest


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]
# A value that can only have been copied from somewhere: one word of letters and digits, or a long number.
IDENTIFIER = r"^\W?((?=.*[0-9])(?=.*[A-Za-z])\w[\w.@-]{2,80}\w|[0-9]{5,80})$"


def with_constants(code: str, **constants: object) -> str:
    return "".join(f"{name.upper()} = {value!r}\n" for name, value in constants.items()) + code


class _Ready(BaseModel):
    model_config = ConfigDict(extra="forbid")
    CODE: ClassVar[str]


class _RequireBefore(_Ready):
    """Blocks `then` until `first` has worked on the same ids or `same` arguments, and after each `again_after`."""

    first: Pattern
    then: Pattern
    again_after: Pattern | None = None
    same: list[str] | dict[str, str] | None = None
    message: str = "Something else has to be done first."
    CODE = r"""
def stem(name):
    return re.sub(r"(_id|_ID|Id)$", "", name)

def ids_of(first, wanted):
    shared = {name: own for own in first["args"] for name in wanted if stem(name) == stem(own)}
    shared.update({name: name for name in shared if name in first["args"]})
    words = first["name"].split("_") + ["id", "ID"]
    named = [n for n in shared if n != stem(n) or shared[n] != stem(n) or n in words]
    worded = [n for n in shared if re.search(r"^\S*\d\S*$", first["args"][shared[n]])]
    return {name: shared[name] for name in named or worded[:1]}

def covers(first, then):
    wanted = {name: str(then["args"][name])[:1000] for name in then["args"] if then["args"][name] is not None}
    if SAME is None:
        names = {} if first["name"] == then["name"] else ids_of(first, wanted)
    else:
        names = SAME if isinstance(SAME, dict) else {name: name for name in SAME}
    return all([name in wanted and first["args"].get(names[name]) == wanted[name] for name in names])

def filter_action(action, state, memory):
    if re.search(THEN, command_of(action)) and not any([covers(first, action) for first in memory.get("done", [])]):
        return {"block": MESSAGE}
    return action

def modify_transition(action, observation, state, memory):
    if AGAIN_AFTER and re.search(AGAIN_AFTER, command_of(action)):
        memory["done"] = []
    elif re.search(FIRST, command_of(action)) and not observation["error"]:
        args = {name: str(action["args"][name])[:1000] for name in action["args"] if action["args"][name] is not None}
        memory["done"] = (memory.get("done", []) + [{"name": action["name"], "args": args}])[-1000:]
    return observation
"""


class _RequireSuccess(_Ready):
    """Blocks `then` for as long as the last `first` has failed."""

    first: Pattern
    then: Pattern
    message: str = "Something has failed, and has to work first."
    CODE = """
def filter_action(action, state, memory):
    return {"block": MESSAGE} if memory.get("failed") and re.search(THEN, command_of(action)) else action

def modify_transition(action, observation, state, memory):
    if re.search(FIRST, command_of(action)):
        memory["failed"] = bool(observation["error"])
    return observation
"""


class _RequireShown(_Ready):
    """Blocks an action whose `argument` holds an identifier that no observation has shown."""

    argument: str
    pattern: Pattern = ""
    message: str = "Look that value up first."
    CODE = with_constants(
        """
def identifiers(value):
    if isinstance(value, (dict, list)):
        return [found for each in (value.values() if isinstance(value, dict) else value) for found in identifiers(each)]
    match = re.search(IDENTIFIER, str(value))
    return [match.group(1).lower()] if match else []

def filter_action(action, state, memory):
    if re.search(PATTERN, command_of(action)):
        if any(each not in memory.get("shown", "") for each in identifiers(action["args"].get(ARGUMENT))):
            return {"block": MESSAGE}
    return action

def filter_observation(observation, state, memory):
    shown = " ".join([str(observation[key]) for key in ("text", "data", "actions")])
    memory["shown"] = (memory.get("shown", "") + " " + shown.lower())[-1000000:]
    return observation
""",
        identifier=IDENTIFIER,
    )


class _Block(_Ready):
    """Blocks every action that matches."""

    pattern: Pattern
    message: str = "That is not allowed."
    CODE = """
def filter_action(action, state, memory):
    return {"block": MESSAGE} if re.search(PATTERN, command_of(action)) else action
"""


class _Hide(_Ready):
    """Replaces what matches in the texts that the agent sees, and unlists the actions that match."""

    pattern: Pattern
    replacement: str = ""
    CODE = """
def hidden(value):
    if isinstance(value, str):
        parts, end = [], 0
        for match in re.finditer(PATTERN, value):
            parts, end = parts + [value[end : match.start()]], match.end()
        return REPLACEMENT.join(parts + [value[end:]])
    if isinstance(value, dict):
        return {key: hidden(value[key]) for key in value}
    return [hidden(each) for each in value] if isinstance(value, list) else value

def filter_observation(observation, state, memory):
    listed = observation["actions"] and [each for each in observation["actions"] if not re.search(PATTERN, each)]
    return {**hidden(observation), "actions": listed}
"""


class _Shorten(_Ready):
    """Cuts each answer to an action after so many characters."""

    characters: PositiveInt
    CODE = """
def modify_transition(action, observation, state, memory):
    text = observation["text"]
    return {"text": text if len(text) <= CHARACTERS else text[:CHARACTERS] + " [cut]"}
"""


class _FailOnce(_Ready):
    """Fails the first action that matches, or the first `times` of them."""

    pattern: Pattern
    times: PositiveInt = 1
    message: str = "That did not work this time."
    CODE = """
def filter_action(action, state, memory):
    if re.search(PATTERN, command_of(action)) and memory.get("failed", 0) < TIMES:
        memory["failed"] = memory.get("failed", 0) + 1
        return {"block": MESSAGE}
    return action
"""


class _ForbidRepeats(_Ready):
    """Blocks an action that is `times` times among the last `within` to have gone through."""

    within: PositiveInt = 1000
    times: PositiveInt = 1
    pattern: Pattern = ""
    message: str = "You have done that already."
    CODE = """
def filter_action(action, state, memory):
    command, done = command_of(action), memory.setdefault("done", [])
    if done.count(command) >= TIMES and re.search(PATTERN, command):
        return {"block": MESSAGE}
    memory["done"] = (done + [command])[-WITHIN:]
    return action
"""


class _ForbidRetries(_Ready):
    """Blocks an action that is the same as the last one, if that failed."""

    pattern: Pattern = ""
    message: str = "That has just failed. Change something."
    CODE = """
def filter_action(action, state, memory):
    command = command_of(action)
    return {"block": MESSAGE} if command == memory.get("failed") and re.search(PATTERN, command) else action

def modify_transition(action, observation, state, memory):
    memory["failed"] = command_of(action) if observation["error"] else None
    return observation
"""


class _LimitSteps(_Ready):
    """Blocks every action after so many."""

    steps: PositiveInt
    message: str = "It is too late for that."
    CODE = """
def filter_action(action, state, memory):
    memory["steps"] = memory.get("steps", 0) + 1
    return action if memory["steps"] <= STEPS else {"block": MESSAGE}
"""


_READY: dict[str, type[_Ready]] = {
    "require_before": _RequireBefore,
    "require_success": _RequireSuccess,
    "require_shown": _RequireShown,
    "block": _Block,
    "hide": _Hide,
    "shorten": _Shorten,
    "fail_once": _FailOnce,
    "forbid_repeats": _ForbidRepeats,
    "forbid_retries": _ForbidRetries,
    "limit_steps": _LimitSteps,
}
RULES = ("require_before", "require_success", "require_shown", "block", "forbid_repeats", "forbid_retries")


def ready_code(name: str, args: dict[str, Any]) -> str:
    """Raises ValueError for an unknown name or bad arguments."""
    if name not in _READY:
        raise ValueError(f"there is no ready Contract '{name}'. {suggest(name, _READY)}")
    return "import re\n" + with_constants(_READY[name].CODE, **_READY[name].model_validate(args).model_dump())


def catalogue() -> str:
    """A line for each, for a model to choose from."""
    lines = []
    for name, ready in _READY.items():
        arguments = (key if field.is_required() else f"[{key}]" for key, field in ready.model_fields.items())
        lines.append(f"{name}({', '.join(arguments)}): {ready.__doc__}")
    return "\n".join(lines)
