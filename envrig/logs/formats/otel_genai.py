"""OpenTelemetry's GenAI conventions. An episode is one trace, and a turn one call of a model."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from envrig.logs.formats.base import LogFormat, NoEpisodeError, Record, decoded
from envrig.logs.formats.messages import Message, with_messages
from envrig.logs.formats.spans import Span
from envrig.logs.formats.transcript import Call, Transcript, text_of, tool_call
from envrig.utils.errors import EnvrigError

OPERATION = "gen_ai.operation.name"
_MODEL_CALLS = ("chat", "text_completion", "generate_content", "call_llm")
_INDEXED = re.compile(r"gen_ai\.(prompt|completion)\.(\d{1,6})\.(?:tool_calls\.(\d{1,6})\.)?(?:function\.)?(\w+)")
_MESSAGES = TypeAdapter(list[Message])
_OBJECTS = TypeAdapter(list[dict[str, Any]])
_COUNT = TypeAdapter(int)


def recognises(record: Record) -> bool:
    """Spans are gathered by trace before they are read."""
    return isinstance(record.get("trace"), tuple)


def read(record: Record, file: Path) -> Transcript:
    if not (turns := _turns(record["trace"])):
        raise NoEpisodeError("hold spans, but no model's call in the conventions of OpenTelemetry or OpenInference")
    trace_id = turns[0][0].trace_id
    transcript = Transcript(attempt=trace_id, run_id=trace_id, error=turns[-1][0].error, step_count=0)
    ran: list[tuple[Call, Span]] = []
    for span, tools in turns:
        if not (transcript.turns or transcript.goal):
            _begin(transcript, span)
        elif transcript.turns and not (span.error and span is not turns[-1][0]):
            with_messages(transcript, _since_last_reply(_inputs(span)))
        if span.error:
            continue
        prose, calls = _reply(span)
        ran += _paired(calls, tools)
        transcript.agent(prose, calls)
        transcript.step_count = (transcript.step_count or 0) + 1
        for names in (("input", "prompt"), ("output", "completion")):
            transcript.tokens += _COUNT.validate_python(span.first(*(f"gen_ai.usage.{n}_tokens" for n in names)) or 0)
    for call, span in ran:
        if call.result is None:
            call.result = text_of(span.first("gen_ai.tool.call.result", "gen_ai.output")) or span.error
        call.failed = True if span.error else call.failed
    if not (transcript.goal or transcript.error or any(prose for prose, _ in transcript.turns)):
        raise EnvrigError("its spans hold no messages. Have the instrumentation record their content as attributes")
    return transcript


def _turns(trace: tuple[Span, ...]) -> list[tuple[Span, list[Span]]]:
    """The agent's model calls in order, each with the tools that ran after it.

    A framework may wrap a call in further spans, of which the innermost counts. What a tool does is not the agent's.
    """
    by_id = {span.id: span for span in trace}
    above = {span.id: list(_ancestors(span, by_id)) for span in by_id.values() if _is_model(span) or _is_tool(span)}
    tools = [span for span in by_id.values() if _is_tool(span)]
    agents = (span for span in by_id.values() if span.first(OPERATION) == "invoke_agent")
    # Some frameworks put a sub-agent beside its caller, so that only the times show whose work it is.
    inner = {agent.id for agent in agents if any(_runs_within(agent, tool, above[tool.id]) for tool in tools)}
    inner.update(tool.id for tool in tools)
    own = [by_id[key] for key, ancestors in above.items() if inner.isdisjoint(each.id for each in ancestors)]
    wrappers = {each.id for span in own if _is_model(span) for each in above[span.id]}
    turns: list[tuple[Span, list[Span]]] = []
    for span in sorted(own, key=lambda span: (isinstance(span.start, str), span.start)):
        if _is_tool(span) and turns:
            turns[-1][1].append(span)
        elif _is_model(span) and span.id not in wrappers:
            turns.append((span, []))
    return turns


def _runs_within(agent: Span, tool: Span, above_tool: list[Span]) -> bool:
    times: list[Any] = [tool.start, agent.start, agent.end, tool.end]
    are_comparable = None not in times and len({isinstance(time, str) for time in times}) == 1
    return are_comparable and times == sorted(times) and all(agent is not each for each in above_tool)


def _ancestors(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    seen = {span.id}
    while span.parent_id in by_id and span.parent_id not in seen:
        span = by_id[span.parent_id]
        seen.add(span.id)
        yield span


def _is_tool(span: Span) -> bool:
    return bool(span.first(OPERATION) == "execute_tool")


def _is_model(span: Span) -> bool:
    if operation := span.first(OPERATION):
        return operation in _MODEL_CALLS
    return bool(span.first("gen_ai.input.messages", "gen_ai.prompt.0.role", "gen_ai.completion.0.role"))


def _begin(transcript: Transcript, span: Span) -> None:
    if instructions := span.first("gen_ai.system_instructions"):
        transcript.system(text_of(decoded(instructions)))
    with_messages(transcript, _inputs(span))


def _since_last_reply(messages: list[Message]) -> list[Message]:
    last = max((at for at, message in enumerate(messages) if message.role == "assistant"), default=-1)
    return [message for message in messages[last + 1 :] if message.role in ("user", "tool")]


def _inputs(span: Span) -> list[Message]:
    return _messages(span.first("gen_ai.input.messages")) or _indexed(span, "prompt")


def _reply(span: Span) -> tuple[str, list[Call]]:
    if replies := _messages(span.first("gen_ai.output.messages")) or _indexed(span, "completion"):
        return replies[0].prose, replies[0].calls()
    match decoded(span.first("gen_ai.output")):  # any-agent's own attribute
        case [{"tool.name": _}, *_] as calls:
            return "", [tool_call(str(c.get("tool.name")), c.get("tool.args")) for c in _OBJECTS.validate_python(calls)]
    return text_of(span.first("gen_ai.output")), []


def _paired(calls: list[Call], tools: list[Span]) -> Iterator[tuple[Call, Span]]:
    """Each tool's span with its call. A call that the reply lacks is added to `calls`."""
    free = list(calls)
    for span in tools:
        name, call_id = str(span.first("gen_ai.tool.name")), span.first("gen_ai.tool.call.id")
        fitting = [at for at, call in enumerate(free) if call_id and call.id == call_id]
        if fitting := fitting or [at for at, call in enumerate(free) if call.action.name == name]:
            yield free.pop(fitting[0]), span
        elif not free and name not in ("None", "(merged tools)"):
            calls.append(tool_call(name, span.first("gen_ai.tool.call.arguments", "gen_ai.tool.args"), call_id))
            yield calls[-1], span


def _messages(attribute: Any) -> list[Message]:
    """A message is a list of typed `parts`, or has the shape of OpenAI's."""
    plain: list[dict[str, Any]] = []
    for message in _OBJECTS.validate_python(decoded(attribute) or []):
        if "parts" not in message:
            plain.append(message)
            continue
        kinds = defaultdict(list)
        for part in _OBJECTS.validate_python(message["parts"]):
            kind = part.get("type")
            if isinstance(part.get("id"), list):  # Microsoft's Agent Framework pairs the ids of the run and the call
                part["id"] = text_of(part["id"])
            kinds[kind if kind in ("tool_call", "tool_call_response") else "content"].append(part)
        for part in kinds["tool_call_response"]:
            plain.append({"role": "tool", "id": part.get("id"), "content": part.get("response", part.get("result"))})
        if kinds["content"] or not kinds["tool_call_response"]:
            plain.append({"role": message.get("role"), "content": kinds["content"], "tool_calls": kinds["tool_call"]})
    return _MESSAGES.validate_python(plain)


def _indexed(span: Span, side: str) -> list[Message]:
    """The older style, with attributes such as `gen_ai.prompt.2.tool_calls.0.name`."""
    messages: dict[int, dict[str, Any]] = defaultdict(lambda: {"role": "user" if side == "prompt" else "assistant"})
    calls: dict[int, dict[int, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for name, value in span.attributes.items():
        if (found := _INDEXED.fullmatch(name)) and found[1] == side:
            message = messages[int(found[2])]
            (message if found[3] is None else calls[int(found[2])][int(found[3])])[found[4]] = value
    return _MESSAGES.validate_python(
        [messages[at] | {"tool_calls": [call for _, call in sorted(calls[at].items())]} for at in sorted(messages)]
    )


FORMAT = LogFormat("otel-genai", recognises, read)
