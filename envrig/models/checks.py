"""Short calls that find out what a server can do."""

import json
from collections.abc import Sequence
from typing import Any

# Its schema has the shape of real tools', so that a server which refuses those does so here.
_READY = {
    "name": "ready",
    "description": "Report that you are ready.",
    "parameters": {"type": "object", "properties": {"note": {"type": "string"}}, "additionalProperties": False},
}
_WHITE_SQUARE = "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAAEUlEQVR42mP8z8DAwMQwaAkAswEBP25AfJYAAAAASUVORK5CYII="
UNGUESSABLE = "heron 47"  # only a server that enforces the schema gives it


def choice_schema(choices: Sequence[str]) -> dict[str, Any]:
    """A `response_format` that allows only `{"action": one of these}`."""
    action = {"type": "string", "enum": list(dict.fromkeys(choices))}
    schema = {"type": "object", "properties": {"action": action}, "required": ["action"], "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "action", "strict": True, "schema": schema}}


def choices_in(response_format: Any) -> list[str]:
    """Those of a `choice_schema`, and none for any other format."""
    match response_format:
        case {"json_schema": {"schema": {"properties": {"action": {"enum": [*choices]}}}}}:
            return choices
    return []


def choice_reply(choice: str) -> str:
    return json.dumps({"action": choice}, ensure_ascii=False)


def _asking(content: object, **options: Any) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": content}], **options}


PLAIN = _asking("Reply with the one word: ready")
TOOLS = _asking("Call the tool `ready` now.", tools=[{"type": "function", "function": _READY}])
SCHEMA = _asking('Reply with this JSON: {"action": "ready"}', response_format=choice_schema([UNGUESSABLE]))
IMAGE = _asking(
    [
        {"type": "text", "text": "Name this image's colour, in one word."},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_WHITE_SQUARE}"}},
    ]
)
