"""An episode's messages, kept within the context window."""

from collections.abc import Sequence

from envrig.core import Attachment
from envrig.core.calls import SIGNED, size_of
from envrig.models.model import Message
from envrig.utils.sizes import clip


def user_message(text: str, images: Sequence[Attachment] = ()) -> Message:
    urls = (f"data:{image.media_type};base64,{image.data}" for image in images)
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}


class Conversation:
    """The instructions and the task stay, and the oldest turns go.

    They go many at a time, so that most requests extend the one before and providers can cache the start.
    """

    def __init__(self, system: str, task: str, images: Sequence[Attachment] = ()) -> None:
        self._system = system
        self._task, self._images = task, images
        self._turns: list[tuple[list[Message], int]] = []
        self._dropped = False

    def add_turn(self, *messages: Message) -> None:
        """A reply and its answers, which servers accept only together."""
        self._turns.append((list(messages), size_of(messages)))

    def change_system(self, system: str) -> None:
        self._system = system
        self._drop_signed_reasoning()

    def within(self, characters: int) -> list[Message]:
        # Observations are cut to size as they come, so cutting here matters only after the window has shrunk.
        task = clip(self._task, characters * 2 // 3)
        max_chars = characters - len(self._system) - len(task)
        if self._size() > max_chars:
            while len(self._turns) > 1 and self._size() > max_chars // 2:
                del self._turns[0]
                self._dropped = True
            self._drop_signed_reasoning()
        task += "\n\n(Your earliest steps are no longer shown.)" if self._dropped else ""
        opening = [
            {"role": "system", "content": self._system},
            user_message(task, () if self._dropped else self._images),
        ]
        history = [message for messages, _ in self._turns for message in messages]
        if history and self._size() > max_chars:
            each = max(max_chars, characters // 4) // len(history)
            history = [_clipped(message, each) for message in history]
        return opening + history

    def _drop_signed_reasoning(self) -> None:
        for messages, _ in self._turns:
            messages[0] = {key: value for key, value in messages[0].items() if key not in SIGNED}

    def _size(self) -> int:
        return sum(size for _, size in self._turns)


def _clipped(message: Message, characters: int) -> Message:
    if message["role"] == "assistant":
        return message
    if isinstance(content := message["content"], str):
        return message | {"content": clip(content, characters)}
    return message | {"content": [content[0] | {"text": clip(content[0]["text"], characters)}, *content[1:]]}
