"""The results of Prime Intellect's verifiers: one rollout to a line."""

from pathlib import Path
from typing import Any

from envrig.logs.formats.base import LogFormat, Part, Record, TaskId, at
from envrig.logs.formats.messages import Message, with_messages
from envrig.logs.formats.transcript import Transcript, text_of
from envrig.logs.formats.verdict_files import read_or


class _Rollout(Part):
    # Not the `id` of older versions, which gives one number to rollouts of different prompts.
    task_id: TaskId | None = at("example_id", default=None)
    environment: Any = at("info.env_id", "task", default=None)
    prompt: list[Message] | str
    completion: list[Message] | str | None
    reward: float | None = None
    error: Any = at("error.error_chain_str", "error.error", "error", default=None)
    stop_condition: str | None = None
    tokens_in: float = at("token_usage.input_tokens", default=0)
    tokens_out: float = at("token_usage.output_tokens", default=0)


class _Metadata(Part):
    env_id: str | None = None


def recognises(record: Record) -> bool:
    return {"prompt", "completion", "reward"} <= record.keys() and "messages" not in record


def read(record: Record, file: Path) -> Transcript:
    rollout = _Rollout.model_validate(record)
    transcript = Transcript(attempt=rollout.task_id, reward=rollout.reward, error=text_of(rollout.error) or None)
    if rollout.task_id is not None:  # each environment counts its examples from 0
        transcript.fallback_task_id = "/".join(filter(None, [_environment(rollout, file), str(rollout.task_id)]))
    transcript.tokens = int(min(rollout.tokens_in + rollout.tokens_out, 2**63))
    transcript.ending = "steps" if rollout.stop_condition == "max_turns_reached" else None
    for role, said in (("user", rollout.prompt), ("assistant", rollout.completion or [])):
        with_messages(transcript, [Message(role=role, content=said)] if isinstance(said, str) else said)
    return transcript


def _environment(rollout: _Rollout, file: Path) -> str | None:
    if isinstance(rollout.environment, str) and rollout.environment != "default":
        return rollout.environment
    path = file.with_name("metadata.json")
    return read_or(path, _Metadata, _Metadata()).env_id if path.is_file() else None


FORMAT = LogFormat("verifiers", recognises, read)
