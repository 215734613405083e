"""Actions as a model writes them: in a tool call, or as text."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from envrig.core import Action, Tool
from envrig.models.chat import FormatError

# `tool_call` is a chat template's own tag, which reaches us where the server's parser misses it.
_CLOSED = re.compile(r"<(action|tool_call)>((?:(?!<\1>).)*?)</\1>", re.DOTALL | re.IGNORECASE)
_UNCLOSED = re.compile(r"<(action|tool_call)>((?:(?!<\1>).)*)\Z", re.DOTALL | re.IGNORECASE)


def first_in(text: str, is_complete: bool) -> tuple[str, str | None]:
    """The text as far as it is kept, and its first action. A later one may rest on a result that the model made up.

    A stop string can take the closing tag from a reply that is complete.
    """
    if not (found := _CLOSED.search(text) or (is_complete and _UNCLOSED.search(text))):
        return text, None
    return text[: found.end()], found[2].strip()


def takes_commands(tools: Sequence[Tool]) -> bool:
    """Whether this is a text game, whose actions are plain commands."""
    return [tool.name for tool in tools] == ["do"]


def described(tools: Sequence[Tool]) -> str:
    return "\n".join(f"{tool.name}: {tool.description} Arguments: {json.dumps(tool.parameters)}" for tool in tools)


def from_text(text: str, tools: Sequence[Tool], listed: Sequence[str] | None = None) -> Action:
    """A command, a call as it is listed, or `{"name", "args"}`. A listed one may differ in case, quotes or a stop."""
    if not takes_commands(tools) and (written := Action.parse(listed_as(text, listed) or text)):
        return written
    if text.startswith("{") or not takes_commands(tools):
        call = _json_object(text, 'An action must be one JSON object, {"name": "...", "args": {...}}.')
        return _action(call.get("name"), call.get("args", call.get("arguments", {})))
    return Action.do(listed_as(text, listed) or text)


def from_tool_call(call: Any) -> Action:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise FormatError("The tool call names no function.")
    return _action(function.get("name"), function.get("arguments") or {})


def listed_as(text: str, listed: Sequence[str] | None) -> str | None:
    if text in (listed or ()):
        return text
    plain = text.strip("`'\"*. ").lower()
    return next((command for command in listed or () if command.lower() == plain), None)


def _action(name: Any, arguments: Any) -> Action:
    if not (name and isinstance(name, str)):
        raise FormatError("The action names no tool.")
    # Servers send the arguments as JSON text or, in llama.cpp's case, as an object.
    name = name.partition("<|")[0]  # a parser may leave a special token on it
    return Action(name, _json_object(arguments, "The arguments must be one complete JSON object."))


def _json_object(given: Any, problem: str) -> dict[str, Any]:
    try:
        # Stricter than json.loads, which accepts values that could not be stored.
        value = from_json(given, allow_inf_nan=False) if isinstance(given, str) else given
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise FormatError(f"{problem} You sent: {given!s:.200}")
    return value
