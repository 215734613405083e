"""One action as a model writes it: in a tool call, as JSON, as a call in Python's manner, or as a command."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from envrig.core import Action, Tool
from envrig.models.chat import FormatError
from envrig.utils.sizes import clip, fitted

_ARGUMENT_KEYS = ("args", "arguments", "parameters", "input")
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_NOT_A_CALL = 'An action must be one JSON object, {"name": "...", "args": {...}}.'


def takes_commands(tools: Sequence[Tool]) -> bool:
    """Whether this is a text game, whose actions are plain commands."""
    return [tool.name for tool in tools] == ["do"]


def described(tools: Sequence[Tool]) -> str:
    return "\n".join(f"{tool.name}: {tool.description} Arguments: {json.dumps(tool.parameters)}" for tool in tools)


def described_within(tools: Sequence[Tool], characters: int) -> str:
    """Where they overflow, the longest descriptions are cut. Every tool keeps its name."""
    lines = [(tool.name, described([tool]).removeprefix(tool.name)) for tool in tools]
    return fitted(lambda cap: "\n".join(name + clip(rest, cap) for name, rest in lines), characters)


def from_text(text: str, tools: Sequence[Tool], listed: Sequence[str] | None = None) -> Action:
    """A command, a call as it is listed, or JSON. A listed one may differ in case, quotes or a stop."""
    text = listed_as(text, listed) or text
    if (call := Action.parse(text) or _python_call(text)) and (call.name == "do" or not takes_commands(tools)):
        return call
    if takes_commands(tools) and (text in (listed or ()) or not text.startswith("{")):
        return Action.do(text)
    return _from_json(_json_object(text, _NOT_A_CALL), tools, listed)


def from_tool_call(call: Any) -> Action:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise FormatError("The tool call names no function.")
    return from_arguments(function.get("name"), function.get("arguments") or {})


def from_arguments(name: Any, arguments: Any) -> Action:
    """Servers send the arguments as JSON text or, in llama.cpp's case, as an object."""
    if not (name and isinstance(name, str)):
        raise FormatError("The action names no tool.")
    name = name.partition("<|")[0]  # a parser may leave a special token on it
    return Action(name, _json_object(arguments, "The arguments must be one complete JSON object."))


def from_parameter_tags(name: str, text: str, tools: Sequence[Tool]) -> Action:
    """Qwen's form, in which only the tool's schema tells text from JSON."""
    schemas: dict[str, Any] = next((tool.parameters.get("properties", {}) for tool in tools if tool.name == name), {})
    args = dict(_PARAMETER.findall(text))
    for key, value in args.items():
        if schemas.get(key, {}).get("type") != "string":
            with suppress(ValueError):
                args[key] = from_json(value, allow_inf_nan=False)
    return Action(name, args)


def listed_as(text: str, listed: Sequence[str] | None) -> str | None:
    if text in (listed or ()):
        return text
    plain = text.strip("`'\"*. ").lower()
    return next((command for command in listed or () if command.lower() == plain), None)


def _from_json(call: dict[str, Any], tools: Sequence[Tool], listed: Sequence[str] | None) -> Action:
    inner = None if "name" in call else call.get("action") or call.get("function")
    if isinstance(inner, dict):
        return _from_json(inner, tools, listed)
    if isinstance(inner, str) and len(call.keys() - {"thought"}) == 1:
        return from_text(inner, tools, listed)
    return from_arguments(call.get("name") or inner, next((call[key] for key in _ARGUMENT_KEYS if key in call), {}))


def _python_call(text: str) -> Action | None:
    """Such as `find(name='x', all=True)`. It is parsed, and never run."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        match ast.parse(text, mode="eval").body if text.endswith(")") else None:
            case ast.Call(func=ast.Name(id=name), args=[], keywords=given) if all(each.arg for each in given):
                return from_arguments(name, json.dumps({each.arg: ast.literal_eval(each.value) for each in given}))
    return None


def _json_object(given: Any, problem: str) -> dict[str, Any]:
    try:
        # Stricter than json.loads, which accepts values that could not be stored.
        value = from_json(given, allow_inf_nan=False) if isinstance(given, str) else given
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise FormatError(f"{problem} You sent: {given!s:.200}")
    return value
