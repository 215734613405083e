"""Inspect's evaluation logs. An episode is one sample in one epoch."""

import math
from pathlib import Path
from typing import Any

from pydantic import Field

from envrig.core import Verdict
from envrig.logs.formats.base import LogFormat, Part, Record, at
from envrig.logs.formats.messages import Message
from envrig.logs.formats.transcript import Transcript, by_reward, text_of

_VALUES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
_ATTACHED = "attachment://"


class _Message(Message):
    error: str | None = at("error.message", default=None)


class _Score(Part):
    value: Any = None


class _Usage(Part):
    total_tokens: int = 0


class _Sample(Part):
    id: str
    epoch: int = 1
    uuid: str | None = None
    input: Any = None
    messages: list[_Message] = Field(default_factory=list)
    scores: dict[str, _Score] | None = None
    error: str | None = at("error.message", default=None)
    limit: str | None = at("limit.type", default=None)
    model_usage: dict[str, _Usage] = Field(default_factory=dict)
    total_time: float | None = None


class _Log(Part):
    samples: list[dict[str, Any]] | None = None


def recognises(record: Record) -> bool:
    return isinstance(record.get("eval"), dict) and not record.keys().isdisjoint({"samples", "status", "plan"})


def split(record: Record) -> list[dict[str, Any]]:
    return _Log.model_validate(record).samples or []


def read(record: Record, file: Path) -> Transcript:
    sample = _Sample.model_validate(
        record | {"messages": _resolved(record.get("messages", []), record.get("attachments"))}
    )
    score = next((each.value for each in (sample.scores or {}).values()), None)
    transcript = Transcript(
        sample.id,
        (sample.uuid, sample.epoch),
        verdict=_verdict(score),
        reward=_number(score),
        error=sample.error,
        ending="done" if sample.limit is None else "time" if sample.limit in ("time", "working") else "steps",
        tokens=sum(usage.total_tokens for usage in sample.model_usage.values()),
        seconds=sample.total_time or 0.0,
    )
    for message in sample.messages:
        if message.role == "tool" and message.error is not None:
            transcript.result(message.error or text_of(message.content), message.call_id, failed=True)
        else:
            message.add_to(transcript)
    if not transcript.goal and isinstance(sample.input, str):
        transcript.goal.append(sample.input)
    return transcript


def _resolved(value: Any, attachments: Any) -> Any:
    """Long texts may be kept once, apart from the messages."""
    match value:
        case str() if value.startswith(_ATTACHED) and isinstance(attachments, dict):
            return attachments.get(value.removeprefix(_ATTACHED), value)
        case list():
            return [_resolved(each, attachments) for each in value]
        case dict():
            return {key: _resolved(each, attachments) for key, each in value.items()}
    return value


def _verdict(value: Any) -> Verdict | None:
    """Of a score that is a letter or a word, and so on no scale."""
    return by_reward(_VALUES.get(str(value).lower())) if isinstance(value, str | bool) else None


def _number(value: Any) -> float | None:
    """None for a score such as several values, or NaN."""
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


FORMAT = LogFormat("inspect", recognises, read, split)
