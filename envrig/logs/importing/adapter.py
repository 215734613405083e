"""The reference's `Rules` classes as Contracts. Their code runs in our sandbox, like any other."""

import ast
import re
from collections.abc import Sequence
from contextlib import closing
from functools import cache

from envrig.core import Action, Contract, Observation
from envrig.core.hooks import HOOKS, Hooks
from envrig.core.sandbox import retried
from envrig.utils.errors import LayerError, error_summary

# The five names that such code may take for granted.
_BEFORE = """class Action:
    def __init__(self, name, kwargs=None):
        self.name, self.kwargs = name, kwargs or {}

class Blocked:
    def __init__(self, reason="", kind="blocked"):
        self.reason, self.kind = reason, kind

class Observation:
    def __init__(self, text="", data=None, **extra):
        self.text, self.data = text, data or {}

class EnvResponse:
    def __init__(self, observation, reward, terminated, truncated, info=None):
        self.observation, self.info = observation, info or {}
        self.reward, self.terminated, self.truncated = reward, terminated, truncated

class Rules:
    def __init__(self, inner=None):
        pass

    def filter_action(self, action, env_state):
        return action

    def modify_transition(self, action, raw_response, env_state):
        return raw_response

    def filter_observation(self, obs, env_state):
        return obs

"""
_AFTER = """

class _State:
    pass

_rules, _known = _Rules(inner=None), {"extras": {}, "step_count": 0, "obs_text": "", "admissible_commands": []}

def _state(published):
    state, known = _State(), {**_known, **published}
    for key in known:
        setattr(state, key, known[key])
    return state

def _theirs(observation):
    data, listed = dict(observation["data"] or {}), observation["actions"]
    _known.update({"obs_text": observation["text"], "admissible_commands": list(listed or [])})
    return Observation(observation["text"], data if listed is None else {**data, "admissible_commands": listed})

def _ours(observation):
    data = dict(observation.data)
    listed = {"actions": data.pop("admissible_commands")} if "admissible_commands" in data else {}
    return {"text": observation.text, "data": data or None, **listed}

def filter_action(action, state, memory):
    answer = _rules.filter_action(Action(action["name"], action["args"]), _state(state))
    if isinstance(answer, Blocked):
        return {"block": "[blocked] " + answer.reason}
    return {"name": answer.name, "args": answer.kwargs}

def modify_transition(action, observation, state, memory):
    _known["step_count"] += 1
    given = EnvResponse(_theirs(observation), 0.0, False, False)
    answer = _rules.modify_transition(Action(action["name"], action["args"]), given, _state(state))
    if answer.reward or answer.terminated or answer.truncated:
        raise ValueError("it sets the reward or an end flag, which no layer may")
    return _ours(answer.observation)

def filter_observation(observation, state, memory):
    return _ours(_rules.filter_observation(_theirs(observation), _state(state)))
"""
_SUPER = re.compile(r"super\((?:\w+, *self)?\)\.(\w+)\(")


def as_contract(code: str) -> Contract:
    # The sandbox has no super(), and their base class is always Rules.
    return Contract(code=_BEFORE + _SUPER.sub(r"Rules.\1(self, ", _renamed(code)) + _AFTER)


def _renamed(code: str) -> str:
    return re.sub(r"\bMutationLayer\b", "Rules", re.sub(r"\b_Mutation\b", "_Rules", code))


def flaws_of(code: str, samples: Sequence[Action]) -> list[str]:
    """What stands in the way of using it: found by reading it, and by a call of each hook in the sandbox."""
    flaws = list(_unused_methods(_renamed(code)))

    def call_each_hook() -> None:
        with closing(Hooks("its code", as_contract(code).source, 0, dict)) as hooks:
            seen = hooks.filter_observation(Observation("", []))
            for action in samples[:1] or [Action.do("")]:
                hooks.filter_action(action)
                hooks.filter_observation(hooks.modify_transition(action, seen))

    try:
        retried(call_each_hook)
    except LayerError as error:
        cause = str(error).strip().splitlines()
        if missing := re.search(r"'_State' object has no attribute '(\w+)'", cause[-1]):
            return [*flaws, f"it reads env_state.{missing[1]}, which the bridge's state() would have to publish"]
        flaws.append(f"{cause[0].partition(':')[0]}: {error_summary(cause[-1])}" if len(cause) > 1 else cause[0])
    return flaws


@cache
def _unused_methods(code: str) -> tuple[str, ...]:
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()  # the sandbox will say why it does not load
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if not (isinstance(node.value, ast.Call) and node.attr != "inner")}
    written = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "_Rules")
    methods = [node.name for each in classes for node in each.body if isinstance(node, ast.FunctionDef)]
    unused = [
        f"it defines {name}, which is never called" for name in methods if name not in {*HOOKS, "__init__", *used}
    ]
    unused += [
        f"it sets {name}, which no layer may" for name in ("reward", "terminated", "truncated") if name in written
    ]
    return (*unused, *(["it uses self.inner, and no layer may hold the environment"] if "inner" in used else []))
