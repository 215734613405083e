"""OpenAI's chat messages, one conversation to a record: alone, or as a request with its response."""

from pathlib import Path
from typing import Any

from envrig.core import Verdict
from envrig.logs.formats.base import LogFormat, Part, Record, TaskId, at
from envrig.logs.formats.messages import Message, with_messages
from envrig.logs.formats.transcript import Transcript, text_of


class Envelope(Part):
    """What people put around a conversation, since the format has no place for it."""

    task_id: TaskId | None = at("task_id", "instance_id", "metadata.task_id", "id", "custom_id", default=None)
    id: str | None = None
    custom_id: Any = None
    trial: Any = at("trial", "attempt", "epoch", "rollout_index", "_ng_rollout_index", default=None)
    reward: float | None = at("reward", "metadata.reward", default=None)
    success: bool | None = at("success", "resolved", "metadata.success", default=None)
    provider_error: Any = at("error.message", "response.error.message", default=None)
    error: Any = None  # beside a verdict, this says why the task was lost
    api_object: Any = at("object", default=None)
    tokens: int | None = at("usage.total_tokens", "response.usage.total_tokens", default=None)

    def empty_transcript(self) -> Transcript:
        verdict = None
        if self.success is not None:
            verdict = Verdict(self.success, self.success if self.reward is None else self.reward)
        error = self.provider_error or (self.error if verdict is None and self.reward is None else None)
        task_id = None if self.api_object and self.task_id == self.id else self.task_id  # the API's id is one reply's
        return Transcript(
            task_id,
            (self.id, self.trial),
            verdict=verdict,
            reward=self.reward,
            error=text_of(error) if error else None,
            conversation=(None if task_id in (self.id, self.custom_id) else task_id, self.trial),
            tokens=self.tokens or 0,
        )


class _Choice(Part):
    message: Message


class _Chat(Envelope):
    messages: list[Message] = at("messages", "request.messages", min_length=1)
    choices: list[_Choice] = at("choices", "response.choices", default=[])


def recognises(record: Record) -> bool:
    request = record.get("request")
    return "messages" in record or (isinstance(request, dict) and "messages" in request)


def read(record: Record, file: Path) -> Transcript:
    chat = _Chat.model_validate(record)
    transcript = with_messages(chat.empty_transcript(), chat.messages)
    # A whole conversation may name its model too, but ends in a reply.
    awaits_reply = "model" in record and chat.messages[-1].role != "assistant"
    if awaits_reply or record.keys() & {"request", "response", "choices"}:
        transcript.turns_sent = len(transcript.turns)
    return with_messages(transcript, (choice.message for choice in chat.choices[:1]))


FORMAT = LogFormat("openai-chat", recognises, read)
