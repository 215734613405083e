"""The default script: a well-formed answer to each of our prompts, the same whenever the request is."""

import json
import random
import re
from typing import Any

from envrig.core import Action
from envrig.core.calls import text_of
from envrig.core.session import OVER

_LISTED = re.compile(r"Commands:\n<data>\n(.*?)\n</data>|Listed actions:\n(.*?)(?:\n\n|\Z)", re.DOTALL)
_GOAL = re.compile(r"Your task:\n<data>\n(.*?)\n</data>", re.DOTALL)
_HABITS = ("wanders without a plan", "repeats what did not work", "stops before the end")
_CONTRACT = """def filter_action(action, state, memory):
    memory["steps"] = memory.get("steps", 0) + 1
    return {{"block": "That did not work this time."}} if memory["steps"] == {step} else action"""


def play_every_role(request: dict[str, Any]) -> str | dict[str, Any]:
    """As the agent, picks a listed command, leaning to the goal's words. As designer and miner, fills the format."""
    messages = request["messages"]
    rng = random.Random(f"{request.get('seed')} {len(messages)} {messages[-1]['content']}")
    instructions, habit = messages[0]["content"], rng.choice(_HABITS)
    if len(messages) == 1 and "new instruction" in text_of(messages[0]):  # GEPA's reflection
        return f"```\nChange course if the agent {habit}.\n```"
    if len(messages) == 1:
        return _tool_call(request["tools"][0]["function"]["name"], {}) if "tools" in request else "Ready."
    if "<label>" in instructions:
        return f"<label>{habit}</label><why>From step {rng.randrange(3)} on, the agent {habit}.</why>"
    if "<name>" in instructions:
        return f"<name>{next((each for each in _HABITS if each in messages[1]['content']), habit)}</name>"
    if "<contract>" in instructions:
        code = _CONTRACT.format(step=1 + messages[1]["content"].count("turned down") + rng.randrange(2))
        return f"<weakness>{habit}</weakness><expected>It tries again.</expected><contract>\n{code}\n</contract>"
    if "<merge>" in instructions:
        return "<nothing/>"
    if "<lesson>" in instructions:
        lesson = f"<title>Notice it</title><when>The agent {habit}.</when><content>Change course.</content>"
        return f"<lesson>{lesson}</lesson>"
    return _act(request, rng)


def _act(request: dict[str, Any], rng: random.Random) -> str | dict[str, Any]:
    messages = request["messages"]
    texts = [text_of(each) for each in messages]
    if OVER in texts[-1]:
        return "Finished."
    if "in a conversation with a user" in texts[0] and rng.random() < 0.5:
        return "Could you tell me more?"
    listed = next((found[1] or found[2] for text in texts[::-1] if (found := _LISTED.search(text))), "")
    goal = set(re.findall(r"\w+", " ".join(_GOAL.findall("".join(texts[:2])))))
    commands = listed.splitlines() or ["wait"]
    [command] = rng.choices(commands, [1 + 4 * len(goal.intersection(each.split())) for each in commands])
    if "tools" not in request:
        return f"<action>{command}</action>"
    offered = [tool["function"]["name"] for tool in request["tools"]]
    action = Action.do(command) if offered == ["do"] else Action.parse(command) or Action(rng.choice(offered))
    return _tool_call(action.name, action.args)


def _tool_call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "call_0", "type": "function", "function": function}]}
