"""Claude Code's sessions, from ~/.claude/projects or `claude -p --output-format stream-json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envrig.logs.formats.base import LogFormat, NoEpisodeError, Part, Record, at
from envrig.logs.formats.messages import Message
from envrig.logs.formats.transcript import Transcript, text_of

_TOKENS = "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"
_LOCAL_COMMAND = "<command-name>", "<local-command-"  # such as /clear, which asks nothing of the model


class _Line(Part):
    type: str
    uuid: str | None = None
    session: str | None = at("sessionId", "session_id", default=None)
    content: list[dict[str, Any]] | str = at("message.content")
    reply_id: str | None = at("message.id", default=None)
    model: str | None = at("message.model", default=None)
    usage: dict[str, Any] | None = at("message.usage", default=None)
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
    said = [_Line.model_validate(each) for each in record["events"] if each.get("type") in ("user", "assistant")]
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
    transcript = Transcript(attempt=lines[-1].session, run_id=lines[-1].session, may_grow=True)
    for line in lines:
        if line.type == "user":
            is_ours = line.is_meta or text_of(line.content).startswith(_LOCAL_COMMAND)
            Message(role="system" if is_ours else "user", content=line.content).add_to(transcript)
        elif reply := replies.pop(line.reply_id or id(line), None):
            parts = [part for each in reply for part in each.parts if "thinking" not in str(part.get("type"))]
            thought = [part for each in reply for part in each.parts if part.get("type") == "thinking"]
            Message.model_validate({"role": "assistant", "content": parts, "reasoning": thought}).add_to(transcript)
            transcript.tokens += sum(n for n in map((reply[-1].usage or {}).get, _TOKENS) if isinstance(n, int))
    transcript.error = text_of(lines[-1].content) if lines[-1].is_api_error else None
    return transcript


FORMAT = LogFormat("claude-code", lambda record: False, read, split, is_event)
