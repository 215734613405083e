"""The Codex CLI's sessions: items of OpenAI's Responses, each in a `payload`, or bare in its first versions."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envrig.logs.formats import openai_responses
from envrig.logs.formats.base import LogFormat, NoEpisodeError, Part, Record, at, decoded
from envrig.logs.formats.transcript import Transcript, text_of

# Codex sends these as the user.
_CONTEXT = (
    *("<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<turn_aborted>"),
    *("<skill>", "<user_shell_command>", "<subagent_notification>"),
)
_BARE_HEAD = {"id", "timestamp", "instructions", "git", "cwd", "originator", "cli_version"}
_UUID = re.compile(r"[0-9a-f-]{36}")
_FAILED = re.compile(r"^(?:Exit code:|Process exited with code) -?[1-9]", re.MULTILINE)


class _Session(Part):
    id: str | None = None
    instructions: str | None = at("base_instructions.text", "instructions", default=None)
    sub_agent: Any = at("source.subagent", default=None)


class _Event(Part):
    tokens: int | None = at("payload.info.total_token_usage.total_tokens", default=None)


def is_event(record: Record) -> bool:
    match record:
        case {"type": "session_meta" | "response_item" | "turn_context" | "event_msg", "payload": dict()}:
            return True
    return _is_start(record) or record == {"record_type": "state"}


def split(record: Record) -> Iterator[Record]:
    """Sessions that were joined into one file. A branch starts with two heads, its own and then its parent's."""
    events: list[Record] = []
    for event in record["events"]:
        if _is_start(event) and events and not _is_start(events[-1]) and _head(event) != _head(events[0]):
            yield {"events": events}
            events = []
        events.append(event)
    yield {"events": events}


def read(record: Record, file: Path) -> Transcript:
    """Events repeat the items, so only their count of tokens is taken."""
    events = record["events"]
    session = _Session.model_validate(events[0].get("payload", events[0]) if _is_start(events[0]) else {})
    if session.sub_agent:
        raise NoEpisodeError("are a sub-agent's part of a session")
    items = (each.get("payload") if each.get("type") == "response_item" else each for each in events)
    asked = [_item(each) for each in items if not (isinstance(each, dict) and "payload" in each)]
    transcript = openai_responses.read({"instructions": session.instructions, "input": asked}, file)
    if not transcript.turns:
        raise NoEpisodeError("hold no reply of a model")
    transcript.tokens = max(_Event.model_validate(each).tokens or 0 for each in events)
    transcript.attempt = transcript.run_id = session.id
    transcript.may_grow, transcript.turns_sent = True, None
    return transcript


def _is_start(record: Record) -> bool:
    if {"id", "timestamp"} <= record.keys() <= _BARE_HEAD:
        return "instructions" in record or bool(_UUID.fullmatch(str(record["id"])))
    return record.get("type") == "session_meta"


def _head(record: Record) -> object:
    return head.get("id") if isinstance(head := record.get("payload", record), dict) else None


def _item(item: Any) -> Any:
    match item:
        case {"role": "user", "content": content} if text_of(content).lstrip().startswith(_CONTEXT):
            return item | {"role": "system"}
        case {"output": output}:
            match decoded(output):
                case {"output": str(text), "metadata": {"exit_code": code}}:
                    return item | {"output": text, "status": "failed" if code else None}
            if _FAILED.search(text_of(output).partition("Output:")[0][:300]):
                return item | {"status": "failed"}
    return item


FORMAT = LogFormat("codex", lambda record: False, read, split, is_event)
