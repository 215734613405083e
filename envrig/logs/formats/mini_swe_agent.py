"""mini-swe-agent's trajectories: commands in a fenced block or, from version 2, as tool calls."""

import re
from pathlib import Path
from typing import Any

from envrig.core import Ending
from envrig.logs.files import plain_name
from envrig.logs.formats.base import LogFormat, Part, Record, at
from envrig.logs.formats.messages import Message
from envrig.logs.formats.transcript import REFUSED, Transcript, shell_call, text_of
from envrig.logs.formats.verdict_files import swebench_verdict

_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\r?\n(.*?)\n```", re.DOTALL)
# Any other status is the name of an exception from the provider or the harness.
_ENDINGS: dict[str | None, Ending | None] = {
    None: None,
    "Submitted": "done",
    "LimitsExceeded": "steps",
    "TimeExceeded": "time",
    "ContextWindowExceededError": "steps",
    "RepeatedFormatError": "gave_up",
}


class _Action(Part):
    command: str
    tool_call_id: str | None = None


class _Message(Message):
    actions: list[_Action] | None = at("extra.actions", default=None)
    returncode: int | None = at("extra.returncode", default=None)
    tokens: int | None = at("extra.response.usage.total_tokens", "usage.total_tokens", default=None)


class _Trajectory(Part):
    messages: list[dict[str, Any]]
    instance_id: str | None = at("instance_id", "info.instance_id", default=None)
    exit_status: str | None = at("info.exit_status", default=None)
    exception: str | None = at("info.exception_str", default=None)


def recognises(record: Record) -> bool:
    """The first versions wrote only the messages."""
    match record:
        case {"trajectory_format": str(name)}:
            return name.startswith("mini-swe-agent")
        case {"messages": list(), "info": {"exit_status": _}}:
            return True
        case {"messages": [_, _, {"role": "assistant", "content": said}, {"role": "user", "content": seen}, *_]}:
            return len(record) == 1 and text_of(seen).startswith("<returncode>") and "```" in text_of(said)
    return False


def read(record: Record, file: Path) -> Transcript:
    run = _Trajectory.model_validate(record)
    status = run.exit_status or None
    name = plain_name(file).name
    named = name.removesuffix(".traj.json") if name.endswith(".traj.json") else None
    transcript = Transcript(run.instance_id, fallback_task_id=named, ending=_ENDINGS.get(status))
    transcript.verdict = swebench_verdict(file, run.instance_id or named)
    transcript.error = None if status in _ENDINGS else ": ".join(filter(None, (status, run.exception)))
    for each in run.messages:
        _add(_Message.model_validate(_as_message(each)), transcript)
    return transcript


def _as_message(entry: dict[str, Any]) -> dict[str, Any]:
    """A model on OpenAI's Responses API leaves whole responses and their outputs among the messages."""
    match entry:
        case {"object": "response", "output": list(items)}:
            said = (text_of(item.get("content")) for item in items if isinstance(item, dict) and "role" in item)
            return entry | {"role": "assistant", "content": "\n".join(said)}
        case {"type": "function_call_output"}:
            return entry | {"role": "tool", "content": entry.get("output"), "tool_call_id": entry.get("call_id")}
    return entry


def _add(message: _Message, transcript: Transcript) -> None:
    text = message.prose
    transcript.tokens += message.tokens or 0
    if message.role == "assistant" and not message.tool_calls:
        # The agent runs nothing unless the reply holds exactly one block.
        blocks = _COMMAND.findall(text)
        calls = [shell_call(each.command, each.tool_call_id) for each in message.actions or ()]
        calls = calls or [shell_call(block.strip()) for block in blocks if len(blocks) == 1]
        transcript.agent(_COMMAND.sub("", text).strip() if calls else text, calls)
    elif message.role in ("user", "tool") and transcript.turns:
        failed = True if message.returncode or REFUSED.match(text) else None
        transcript.result(text, message.call_id, failed)
    elif message.role == "exit":
        if transcript.turns and not transcript.error and transcript.turns[-1][1][-1].result is None:
            transcript.result(text, failed=False)
    else:
        message.add_to(transcript)


FORMAT = LogFormat("mini-swe-agent", recognises, read)
