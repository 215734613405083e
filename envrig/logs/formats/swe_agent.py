"""SWE-agent's `.traj` files. Its tools are commands in a shell, whichever way the model wrote them."""

import re
from pathlib import Path

from pydantic import Field

from envrig.core import Ending
from envrig.logs.files import plain_name
from envrig.logs.formats.base import LogFormat, Part, Record, at
from envrig.logs.formats.messages import Message
from envrig.logs.formats.transcript import Transcript, shell_call, text_of
from envrig.logs.formats.verdict_files import swebench_verdict

_REFUSED = re.compile(
    r"\s*(?:Your proposed edit has introduced new syntax error|Your edit was not applied|No replacement was performed"
    r"|Your output was not formatted correctly|Your bash command contained syntax errors|The command .* was cancelled)"
)
# Any other reason is an error of the provider or the harness.
_ENDINGS: dict[str | None, Ending | None] = {
    None: None,
    "submitted": "done",
    "exit_command": "gave_up",
    "exit_forfeit": "gave_up",
    "exit_format": "gave_up",
    "skipped": "gave_up",
    "exit_cost": "steps",
    "exit_context": "steps",
    "exit_command_timeout": "time",
    "exit_total_execution_time": "time",
}


class _Step(Part):
    action: str
    thought: str | None = None
    observation: str | None = None


class _Message(Message):
    is_demo: bool = False
    action: str | None = None
    thought: str | None = None


class _Trajectory(Part):
    trajectory: list[_Step] | None = None
    history: list[_Message] = Field(default_factory=list)
    task_id: str | None = at("instance_id", "replay_config.problem_statement.id", default=None)
    exit_status: str | None = at("info.exit_status", default=None)
    tokens_sent: int = at("info.model_stats.tokens_sent", default=0)
    tokens_received: int = at("info.model_stats.tokens_received", default=0)


def recognises(record: Record) -> bool:
    match record:
        case {"trajectory": [{"action": str()}, *_]} | {"history": [{"role": str()}, *_]}:
            return "messages" not in record
    return False


def read(record: Record, file: Path) -> Transcript:
    run = _Trajectory.model_validate(record)
    # Whatever stops it, it hands in what it has, and then says `submitted (REASON)`.
    reason = re.sub(r"submitted \((.*)\)", r"\1", run.exit_status) if run.exit_status else None
    named = plain_name(file).stem if plain_name(file).suffix == ".traj" else None
    transcript = Transcript(
        run.task_id,
        fallback_task_id=named,
        verdict=swebench_verdict(file, run.task_id or named),
        error=None if reason in _ENDINGS else run.exit_status,
        ending=_ENDINGS.get(reason),
        tokens=run.tokens_sent + run.tokens_received,
    )
    for message in (each for each in run.history if not each.is_demo):
        if message.role == "assistant" and run.trajectory is not None:
            break
        if message.role == "assistant" and message.action:
            _act(transcript, message.thought, message.action)
        elif message.role in ("user", "tool") and transcript.turns:
            _observe(transcript, text_of(message.content))
        else:
            message.add_to(transcript)
    for step in run.trajectory or ():
        _act(transcript, step.thought, step.action)
        _observe(transcript, step.observation or "")
    return transcript


def _act(transcript: Transcript, thought: str | None, command: str) -> None:
    transcript.agent((thought or "").strip(), [shell_call(command.strip())] if command.strip() else [])


def _observe(transcript: Transcript, text: str) -> None:
    transcript.result(text, failed=True if _REFUSED.match(text) else None)


FORMAT = LogFormat("swe-agent", recognises, read)
