"""OpenHands' events, of the app or of its SDK: as a list, or as the `history` of an evaluation's output."""

from pathlib import Path
from typing import Any, Literal

from envrig.core import Verdict
from envrig.logs.formats.base import LogFormat, NoEpisodeError, Part, Record, TaskId, at
from envrig.logs.formats.messages import ToolCall
from envrig.logs.formats.transcript import Call, Transcript, text_of, tool_call

_BOOKKEEPING = "change_agent_state", "recall", "condensation", "condensation_request", "null"
_RESULTS = "ObservationEvent", "AgentErrorEvent", "UserRejectObservation"


class _Event(Part):
    """Each field is read from where the app has it, or else the SDK."""

    id: str | None = None
    source: Literal["agent", "user", "environment", "hook"] | None = None
    kind: str | None = None
    action: Any = None
    observation: Any = None
    args: dict[str, Any] = at("args", default={})
    cause: str | None = at("cause", "action_id", default=None)
    tool: str | None = at("tool_call_metadata.function_name", "tool_name", default=None)
    arguments: Any = at("tool_call.arguments", "tool_call.function.arguments", default=None)
    call_id: str | None = at("tool_call_metadata.tool_call_id", default=None)
    asked: list[ToolCall] | None = at("tool_call_metadata.model_response.choices.0.message.tool_calls", default=None)
    reply_id: str | None = at("tool_call_metadata.model_response.id", "llm_response_id", default=None)
    thought: Any = at("args.thought", "thought", default=None)
    text: Any = at(
        *("args.content", "llm_message.content", "system_prompt.text", "content", "observation.content"),
        *("observation.output", "error", "rejection_reason", "message"),
        default=None,
    )
    exit_code: int | None = at("extras.metadata.exit_code", "extras.exit_code", "observation.exit_code", default=None)
    is_error: bool | None = at("observation.is_error", default=None)
    tokens: int | None = at("tool_call_metadata.model_response.usage.total_tokens", default=None)


class _Run(Part):
    events: list[_Event] = at("events", "history")
    task_id: TaskId | None = at("instance_id", default=None)
    resolved: bool | None = at("report.resolved", "test_result.report.resolved", "resolved", default=None)
    error: str | None = None


def is_event(record: Any) -> bool:
    match record:
        case {"id": int(), "source": _, "action": str(), "args": _} | {"id": int(), "observation": str(), "extras": _}:
            return True
        case {"id": _, "source": _, "timestamp": _, "kind": str(kind)}:
            return kind.endswith("Event")
    return False


def recognises(record: Record) -> bool:
    return isinstance(history := record.get("history"), list) and any(map(is_event, history[:1]))


def read(record: Record, file: Path) -> Transcript:
    run, transcript, last_reply, depth = _Run.model_validate(record), Transcript(), None, 0
    for event in run.events:
        depth -= event.observation == "delegate" and depth > 0
        if depth:
            continue  # a sub-agent's
        if event.action in ("message", "system") or event.kind in ("MessageEvent", "SystemPromptEvent"):
            _add_message(event, transcript)
        elif event.source == "agent" and (
            event.kind == "ActionEvent" or (event.action and event.action not in _BOOKKEEPING)
        ):
            is_same_reply = bool(event.reply_id and event.reply_id == last_reply)
            transcript.agent(text_of(event.thought), [_call(event)], is_same_reply)
            transcript.tokens += 0 if is_same_reply else event.tokens or 0
            last_reply, depth = event.reply_id, int(event.action == "delegate")
        elif transcript.turns and (event.kind in _RESULTS or (event.observation and _answers(event, transcript))):
            failed = (
                event.is_error
                or (event.exit_code or 0) > 0
                or event.observation == "error"
                or event.kind in _RESULTS[1:]
            )
            transcript.result(text_of(event.text), event.cause, failed or None)
    if not (transcript.goal and transcript.turns):
        raise NoEpisodeError("hold events of OpenHands, but not both a task and a reply. Import a whole trajectory")
    transcript.task_id, transcript.verdict = run.task_id, None if run.resolved is None else Verdict.of(run.resolved)
    if run.error and "maximum iteration" in run.error:
        transcript.ending = "steps"
    elif run.error and "stuck" not in run.error:  # in a loop, which is the agent's own doing
        transcript.error = run.error
    return transcript


def _add_message(event: _Event, transcript: Transcript) -> None:
    if event.action == "system" or event.kind == "SystemPromptEvent":
        transcript.system(text_of(event.text))
    elif event.source == "agent":
        transcript.agent(text_of(event.text), [])
    else:
        transcript.user(text_of(event.text))


def _call(event: _Event) -> Call:
    """As the model made it, where the log has that. `args` are what the app turned it into."""
    if made := next((call for call in event.asked or () if call.id == event.call_id), None):
        return tool_call(made.name, made.arguments, event.id)
    given = {name: value for name, value in event.args.items() if name != "thought" and value not in (None, "")}
    return tool_call(event.tool or str(event.action), event.arguments or given, event.id)


def _answers(event: _Event, transcript: Transcript) -> bool:
    """Others answer what the user or the app did, or nothing."""
    waiting = {call.id for call in transcript.turns[-1][1] if call.result is None} - {None}
    return event.cause in waiting or (event.cause is None and event.observation in ("error", "delegate"))


FORMAT = LogFormat("openhands", recognises, read, is_event=is_event)
