"""OpenAI's Responses items: a request's `input`, and a response's `output`."""

from pathlib import Path
from typing import Any

from envrig.logs.formats.base import LogFormat, Part, Record, at
from envrig.logs.formats.openai_chat import Envelope
from envrig.logs.formats.transcript import Transcript, text_of, tool_call

_REQUESTS = ("responses_create_params", "request", "body")


class _Item(Part):
    type: str = "message"
    role: str | None = None
    content: Any = None
    call_id: str | None = at("call_id", "id", default=None)
    name: str | None = None
    arguments: Any = at("arguments", "input", "action", "operation", "code", "queries", default=None)
    output: Any = at("output", "outputs", "results", "tools", default=None)
    error: Any = None
    status: str | None = None


class _Rollout(Envelope):
    instructions: Any = at(*(f"{key}.instructions" for key in (*_REQUESTS, "response")), "instructions", default=None)
    input: list[_Item] | str = at(*(f"{key}.input" for key in _REQUESTS), "input", default=[])
    output: list[_Item] = at("response.output", "output", default=[])


def recognises(record: Record) -> bool:
    match record:
        case {"response": {"output": list()}} | {"object": "response"} | {"responses_create_params": dict()}:
            return True
        case {"output": [{"type": str()}, *_]} | {"input": [{"type": str()} | {"role": str()}, _, *_]}:
            return "messages" not in record
    return False


def read(record: Record, file: Path) -> Transcript:
    """The format does not mark where one reply ends, so each call is a turn, and only calls are counted."""
    rollout = _Rollout.model_validate(record)
    transcript = rollout.empty_transcript()
    if rollout.instructions:
        transcript.system(text_of(rollout.instructions))
    asked = [_Item(role="user", content=rollout.input)] if isinstance(rollout.input, str) else rollout.input
    prose: list[str] = []
    transcript.step_count = 0
    for number, item in enumerate((*asked, *rollout.output)):
        if number == len(asked):
            transcript.turns_sent = len(transcript.turns)
        if item.role == "assistant":
            prose.append(text_of(item.content))
        elif item.type.endswith("_call"):
            _add_call(item, "\n".join(prose), transcript)
            transcript.step_count += 1
            prose = []
        elif item.type.endswith(("_call_output", "tool_search_output")):
            transcript.result(text_of(item.output), item.call_id, item.status == "failed" or None)
        elif item.role:
            if prose:
                transcript.agent("\n".join(prose), [])
            prose = []
            (transcript.user if item.role == "user" else transcript.system)(text_of(item.content))
    if prose:
        transcript.agent("\n".join(prose), [])
    if transcript.turns_sent is None and asked[-1:] and asked[-1].role != "assistant":
        transcript.turns_sent = len(transcript.turns)
    return transcript


def _add_call(item: _Item, prose: str, transcript: Transcript) -> None:
    transcript.agent(prose, [tool_call(item.name or item.type.removesuffix("_call"), item.arguments, item.call_id)])
    failed = bool(item.error) or item.status == "failed"
    if failed or item.output is not None:  # a tool that the provider runs has its result in the same item
        transcript.result(text_of(item.error or item.output), item.call_id, failed or None)


FORMAT = LogFormat("openai-responses", recognises, read)
