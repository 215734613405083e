"""Claude Code's sessions, from ~/.claude/projects or `claude -p --output-format stream-json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envrig.logs.formats.base import LogFormat, NoEpisodeError, Part, Record, at
from envrig.logs.formats.messages import Message
from envrig.logs.formats.transcript import Transcript, text_of

_LOCAL_COMMAND = "<command-name>", "<local-command-"  # such as /clear, which asks nothing of the model


class _Usage(Part):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None


class _Line(Part):
    type: str
    uuid: str | None = None
    session: str | None = at("sessionId", "session_id", default=None)
    content: list[dict[str, Any]] | str = at("message.content")
    reply_id: str | None = at("message.id", default=None)
    model: str | None = at("message.model", default=None)
    usage: _Usage | None = at("message.usage", default=None)
    is_meta: bool | None = at("isMeta", "isCompactSummary", default=None)
    is_api_error: bool | None = at("isApiErrorMessage", default=None)
    sub_agent: Any = at("isSidechain", "parent_tool_use_id", default=None)

    @property
    def parts(self) -> list[dict[str, Any]]:
        return [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content


def is_event(record: Record) -> bool:
    match record:
        case {"type": "summary", "leafUuid": _} | {"type": "file-history-snapshot"} | {"type": str(), "sessionId": _}:
            return "messages" not in record and "traceId" not in record
        case {"type": "system", "subtype": _, "session_id": _}:
            return True
    return False


def split(record: Record) -> Iterator[Record]:
    """Sessions that were joined into one file. One that was resumed has a new id too, but goes on from a parent."""
    events: list[Record] = []
    session = None
    for event in record["events"]:
        own = event.get("sessionId", event.get("session_id"))
        if event.get("type") in ("user", "assistant") or event.get("subtype") == "init":
            if session not in (None, own) and not event.get("parentUuid"):
                yield {"events": events}
                events = []
            session = own
        events.append(event)
    yield {"events": events}


def read(record: Record, file: Path) -> Transcript:
    events = map(_unqueued, record["events"])
    said = [_Line.model_validate(each) for each in events if each.get("type") in ("user", "assistant")]
    lines = list({line.uuid or at: line for at, line in enumerate(said) if not line.sub_agent}.values())
    # Each part of a reply has a line of its own, which repeats the reply's usage.
    replies: dict[object, list[_Line]] = {}
    for line in lines:
        if line.type == "assistant" and line.model != "<synthetic>" and not line.is_api_error:
            replies.setdefault(line.reply_id or id(line), []).append(line)
    if not replies:
        raise NoEpisodeError(
            "are a sub-agent's part of a session" if said and not lines else "hold no reply of a model"
        )
    session = next((line.session for line in reversed(lines) if line.session), None)
    transcript = Transcript(attempt=session, run_id=session, may_grow=True)
    for line in lines:
        if line.type == "user":
            is_ours = line.is_meta or text_of(line.content).startswith(_LOCAL_COMMAND)
            Message(role="system" if is_ours else "user", content=line.content).add_to(transcript)
        elif reply := replies.pop(line.reply_id or id(line), None):
            parts = [part for each in reply for part in each.parts if "thinking" not in str(part.get("type"))]
            thought = [part for each in reply for part in each.parts if part.get("type") == "thinking"]
            Message.model_validate({"role": "assistant", "content": parts, "reasoning": thought}).add_to(transcript)
            transcript.tokens += sum(count or 0 for _, count in reply[-1].usage or ())
    transcript.error = text_of(lines[-1].content) if lines[-1].is_api_error else None
    match record["events"][-1]:  # only stream-json says how the run ended
        case {"type": "result", "subtype": "error_max_turns"}:
            transcript.ending = "steps"
        case {"type": "result", "subtype": "error_during_execution"}:
            transcript.error = transcript.error or "Claude Code ended with error_during_execution."
    return transcript


def _unqueued(event: Record) -> Record:
    """What the user types while the agent works reaches the model as an attachment."""
    match event:
        case {"attachment": {"type": "queued_command", "prompt": prompt} as queued}:
            is_ours = queued.get("commandMode", "prompt") != "prompt"
            return event | {"type": "user", "message": {"content": prompt}, "isMeta": is_ours}
    return event


FORMAT = LogFormat("claude-code", lambda record: False, read, split, is_event)
