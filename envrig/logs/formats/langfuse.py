"""Langfuse's traces: one as its page or API gives it, or a list of observations. They are read as OpenTelemetry's."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from envrig.logs.formats import openinference, otel_genai
from envrig.logs.formats.base import LogFormat, Part, Record, at, decoded
from envrig.logs.formats.messages import Message
from envrig.logs.formats.spans import Span
from envrig.logs.formats.transcript import Transcript, text_of

_OPERATIONS = {"GENERATION": "chat", "TOOL": "execute_tool", "AGENT": "invoke_agent"}
_CALL = re.compile(r'"(?:tool_?use|function_?call)"(?!: null)|"tool_?calls": \[\{', re.IGNORECASE)


class _Observation(Part):
    id: str
    trace_id: str = at("traceId", "trace_id")
    parent_id: str | None = at("parentObservationId", "parent_observation_id", default=None)
    type: str
    name: str | None = None
    start: str = at("startTime", "start_time")
    end: str | None = at("endTime", "end_time", default=None)
    level: str | None = None
    status: str | None = at("statusMessage", "status_message", default=None)
    input: Any = None
    output: Any = None
    metadata: Any = None
    tokens: int | None = at("usageDetails.total", "usage_details.total", "usage.total", "totalUsage", default=None)


def is_event(record: Any) -> bool:
    match record:
        case {"traceId": _, "startTime": _} | {"trace_id": _, "start_time": _}:
            return "id" in record and isinstance(record.get("type"), str)
    return False


def recognises(record: Record) -> bool:
    return any(map(is_event, _observations(record)[:1]))


def split(record: Record) -> Iterator[Record]:
    traces = defaultdict(list)
    for each in _observations(record):
        traces[str(each.get("traceId", each.get("trace_id"))) if isinstance(each, dict) else ""].append(each)
    return ({"events": events} for events in traces.values())


def read(record: Record, file: Path) -> Transcript:
    """A score may be of anything, so none is a verdict."""
    spans = sorted(map(_span, map(_Observation.model_validate, record["events"])), key=lambda span: span.start)
    chats = [span for span in spans if span.first(otel_genai.OPERATION) == "chat"]
    for span, later in pairwise(chats):
        # Where a reply has both text and calls, some integrations keep the calls in the next request alone.
        asked, again = (each.attributes["gen_ai.input.messages"] for each in (span, later))
        repeated = again[len(asked) :][:1] if asked and again[: len(asked)] == asked else []
        if any(message.role == "assistant" and message.calls() for message in map(Message.model_validate, repeated)):
            span.attributes["gen_ai.output.messages"] = repeated
    return otel_genai.read({"trace": tuple(spans)}, file)


def _observations(record: Record) -> list[Any]:
    trace = record.get("trace")
    places = (
        *map(record.get, ("events", "observations", "data")),
        isinstance(trace, dict) and trace.get("observations"),
    )
    return next((each for each in places if each and isinstance(each, list)), [])


def _span(each: _Observation) -> Span:
    given, output = decoded(each.input), decoded(each.output)
    attributes: dict[str, Any] = {otel_genai.OPERATION: _OPERATIONS.get(each.type, "other")}
    if each.type == "GENERATION":
        asked, reply = _instrumented(each.metadata)
        attributes["gen_ai.input.messages"] = asked or _request(given)
        attributes["gen_ai.output.messages"] = reply or [_reply(output)]
        attributes["gen_ai.usage.input_tokens"] = each.tokens
    attributes |= {
        "gen_ai.tool.name": each.name,
        "gen_ai.tool.call.arguments": given,
        "gen_ai.tool.call.result": output,
    }
    place = each.model_dump(include={"id", "trace_id", "parent_id", "start", "end"})
    return Span.model_construct(**place, attributes=attributes, status=each.level, status_text=each.status)


def _instrumented(metadata: Any) -> tuple[list[Record], list[Record]]:
    """OpenInference's messages have one shape, where `input` and `output` have that of the provider."""
    match decoded(metadata):
        case {"attributes": given} if isinstance(attributes := decoded(given), dict):
            return openinference.messages_in(attributes)
    return [], []


def _request(given: Any) -> list[dict[str, Any]]:
    match given:
        case {"contents": [{"parts": _}, *_]}:
            raise ValueError(
                "a generation has Gemini's `contents`, which are read only with OpenInference's attributes"
            )
        case {"messages": list(messages), "system": system} if system:
            return [{"role": "system", "content": system}, *_request(messages)]
        case {"messages": list(messages)}:
            return _request(messages)
        case [{"role": _}, *_]:
            return [message for item in given for message in _as_messages(item)]
    return [{"role": "user", "content": text_of(given)}] if given else []


def _as_messages(item: Any) -> list[Any]:
    """Items of OpenAI's Responses may be among the messages, and LangChain puts its tools' schemas there."""
    match item:
        case {"role": "tool", "content": {"type": "function"} | {"input_schema": _}} | {"type": "reasoning"}:
            return []
        case {"type": "function_call"}:
            return [{"role": "assistant", "tool_calls": [item | {"id": item.get("call_id")}]}]
        case {"type": "function_call_output"}:
            return [{"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}]
    return [item]


def _reply(output: Any) -> Any:
    match output:
        case {"choices": [{"message": dict(message)}, *_]} | ({"role": _} as message) | [{"parts": _} as message, *_]:
            return message
        case {"object": "response", "output": list(items)}:
            return _reply(items)
        case {"type": "function_call"}:
            return _reply([output])
        case [{"toolName": _}, *_]:
            return {"role": "assistant", "tool_calls": output}
        case [*items] if any(isinstance(each, dict) and ("role" in each or "call_id" in each) for each in items):
            said = [each for item in items for each in _as_messages(item) if isinstance(each, dict)]
            calls = [call for each in said if isinstance(each.get("tool_calls"), list) for call in each["tool_calls"]]
            text = "\n".join(filter(None, (text_of(each.get("content")) for each in said)))
            return {"role": "assistant", "content": text, "tool_calls": calls}
        case {"tool_calls": list()}:
            return {"role": "assistant"} | output
        case dict() | list() if _CALL.search(json.dumps(output)):  # as text, the call would be lost
            raise ValueError("a generation's output has tool calls in a provider's shape that envrig does not know")
    return {"role": "assistant", "content": output}


FORMAT = LogFormat("langfuse", recognises, read, split, is_event)
