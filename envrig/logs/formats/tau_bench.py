"""The results of tau-bench, a list of runs, and of tau2-bench, an object with `simulations`."""

from pathlib import Path
from typing import Any

from envrig.core import Action, Ending
from envrig.logs.formats.base import LogFormat, Part, Record, TaskId, at
from envrig.logs.formats.messages import Message, with_messages
from envrig.logs.formats.transcript import Transcript

_ENDINGS: dict[str | None, Ending] = {
    "user_stop": "done",
    "agent_stop": "done",
    "max_steps": "steps",
    "timeout": "time",
}
_ERRORS = ("infrastructure_error", "unexpected_error", "user_error")


class _Message(Message):
    failed: bool | None = at("error", default=None)
    requestor: str = "assistant"
    prompt_tokens: int | None = at("usage.prompt_tokens", default=None)
    completion_tokens: int | None = at("usage.completion_tokens", default=None)

    @property
    def hidden(self) -> bool:
        """The simulated user may have tools of its own, which the agent never sees."""
        return self.requestor == "user" or (self.role == "user" and bool(self.tool_calls))


class _Expected(Part):
    name: str = at("name", "action.name")
    arguments: dict[str, Any] = at("kwargs", "action.arguments", default={})
    compared: list[str] | None = at("action.compare_args", default=None)
    requestor: str = at("action.requestor", default="assistant")

    @property
    def call(self) -> Action:
        return Action(
            self.name, {k: v for k, v in self.arguments.items() if self.compared is None or k in self.compared}
        )


class _Run(Part):
    task_id: TaskId
    id: str | None = None
    trial: int | None = None
    messages: list[_Message] = at("traj", "messages")
    reward: float | None = at("reward", "reward_info.reward", default=None)
    error: str | None = at("info.error", default=None)
    expected: list[_Expected] | None = at("info.task.actions", "reward_info.action_checks", default=None)
    termination_reason: str | None = None
    duration: float | None = None
    policy: str | None = None


class _Results(Part):
    simulations: list[dict[str, Any]]
    policy: str | None = at("info.environment_info.policy", default=None)


def recognises(record: Record) -> bool:
    return "simulations" in record or "traj" in record or {"reward_info", "termination_reason"} <= record.keys()


def split(record: Record) -> list[Record]:
    if "simulations" not in record:
        return [record]
    results = _Results.model_validate(record)
    return [run | {"policy": run.get("policy") or results.policy} for run in results.simulations]


def read(record: Record, file: Path) -> Transcript:
    run = _Run.model_validate(record)
    own = [message for message in run.messages if message.role == "assistant"]
    transcript = Transcript(
        run.task_id,
        (run.id, run.trial),
        reward=run.reward,
        error=run.termination_reason if run.termination_reason in _ERRORS else run.error,
        ending=_ENDINGS.get(run.termination_reason),
        tokens=sum((message.prompt_tokens or 0) + (message.completion_tokens or 0) for message in own),
        seconds=run.duration or 0.0,
        instructions=[run.policy] if run.policy else [],
    )
    if run.expected is not None:
        transcript.expected = [each.call for each in run.expected if each.requestor == "assistant"]
    return with_messages(transcript, (message for message in run.messages if not message.hidden))


FORMAT = LogFormat("tau-bench", recognises, read, split)
