"""OpenInference's spans, as Phoenix and its instrumentors write them. They are read as OpenTelemetry's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envrig.logs.formats import otel_genai
from envrig.logs.formats.base import LogFormat, Record, decoded
from envrig.logs.formats.spans import Span
from envrig.logs.formats.transcript import Transcript, text_of

_OPERATIONS = {"LLM": "chat", "TOOL": "execute_tool", "AGENT": "invoke_agent"}
_KEY = re.compile(r"llm\.(input|output)_messages\.(\d{1,6})\.message\.(?:(tool_calls|contents)\.(\d{1,6})\.\w+\.)?(.+)")
_RENAMED = {
    "gen_ai.usage.input_tokens": "llm.token_count.prompt",
    "gen_ai.usage.output_tokens": "llm.token_count.completion",
    "gen_ai.tool.name": "tool.name",
    "gen_ai.tool.call.id": "tool.id",
    "gen_ai.tool.call.arguments": "input.value",
    "gen_ai.tool.call.result": "output.value",
}


def recognises(record: Record) -> bool:
    if not otel_genai.recognises(record):
        return False
    has_own = any(
        span.first("openinference.span.kind", "openinference") or span.kind == "LLM" for span in record["trace"]
    )
    return has_own and not any(span.first("gen_ai.input.messages", "gen_ai.prompt.0.role") for span in record["trace"])


def read(record: Record, file: Path) -> Transcript:
    return otel_genai.read({"trace": tuple(map(_translated, record["trace"]))}, file)


def _translated(span: Span) -> Span:
    given = dict(_flat(span.attributes))
    attributes = {ours: given.get(theirs) for ours, theirs in _RENAMED.items()}
    asked, reply = messages_in(given)
    kind = given.get("openinference.span.kind") or ("LLM" if reply else span.kind)
    attributes[otel_genai.OPERATION] = _OPERATIONS.get(str(kind).upper(), "other")
    attributes |= {"gen_ai.input.messages": asked, "gen_ai.output.messages": reply}
    return span.model_copy(update={"attributes": attributes, "status": "ERROR" if span.error else "OK"})


def messages_in(attributes: dict[str, Any]) -> tuple[list[Record], list[Record]]:
    """The request and the reply. Of OpenAI's Responses, each item of one reply is listed as a message."""
    asked, items = _messages(attributes, "input"), _messages(attributes, "output")
    text = "\n".join(filter(None, (text_of(item["content"]) for item in items)))
    calls = [call for item in items for call in item["tool_calls"] or ()]
    return asked, [{"role": "assistant", "content": text, "tool_calls": calls}] if items else []


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Phoenix nests the attributes that OTLP has under dotted names."""
    value = decoded(value) if key.endswith("_messages") else value
    if isinstance(value, dict | list) and not key.endswith((".value", ".arguments", ".content")):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(inner, f"{key}.{name}".removeprefix("."))
    else:
        yield key, value


def _messages(attributes: dict[str, Any], side: str) -> list[dict[str, Any]]:
    fields: defaultdict[tuple[int, str, int], dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        if (found := _KEY.fullmatch(key)) and found[1] == side:
            fields[int(found[2]), found[3] or "", int(found[4] or 0)][found[5].removeprefix("function.")] = value
    messages: defaultdict[int, dict[str, Any]] = defaultdict(
        lambda: {"role": "user" if side == "input" else "assistant"}
    )
    for (number, listed, _), each in sorted(fields.items(), key=lambda item: item[0]):
        if not listed:
            messages[number] |= each
        elif each.get("type") not in ("reasoning", "tool_use"):  # a call is among `tool_calls` too
            messages[number].setdefault(f"_{listed}", []).append({"type": "text"} | each)
    return [
        each | {"content": each.get("content") or each.get("_contents"), "tool_calls": each.get("_tool_calls")}
        for each in messages.values()
    ]


FORMAT = LogFormat("openinference", recognises, read)
