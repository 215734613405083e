"""An episode's messages, kept within the context window."""

from envrig.models.model import Message
from envrig.utils.sizes import clip

_SIGNED = ("thinking_blocks", "reasoning_details")  # valid only after the very history that they were written for
REASONING = ("reasoning_content", "reasoning", *_SIGNED)


class Conversation:
    """The instructions and the task stay, and the oldest turns go.

    They go many at a time, so that most requests extend the one before and providers can cache the start.
    """

    def __init__(self, system: str, task: str) -> None:
        self.system = system
        self._task = task
        self._turns: list[tuple[list[Message], int]] = []
        self._dropped = False

    def add_turn(self, *messages: Message) -> None:
        """A reply and its answers, which servers accept only together."""
        self._turns.append((list(messages), len(str(messages))))

    def within(self, characters: int) -> list[Message]:
        # Observations are cut to size as they come, so cutting here matters only after the window has shrunk.
        task = clip(self._task, characters * 2 // 3)
        max_chars = characters - len(self.system) - len(task)
        if self._size() > max_chars:
            while len(self._turns) > 1 and self._size() > max_chars // 2:
                del self._turns[0]
                self._dropped = True
            for messages, _ in self._turns:
                messages[0] = {key: value for key, value in messages[0].items() if key not in _SIGNED}
        task += "\n\n(Your earliest steps are no longer shown.)" if self._dropped else ""
        opening = [{"role": "system", "content": self.system}, {"role": "user", "content": task}]
        history = [message for messages, _ in self._turns for message in messages]
        if history and self._size() > max_chars:
            each = max(max_chars, characters // 4) // len(history)
            history = [m if m["role"] == "assistant" else m | {"content": clip(m["content"], each)} for m in history]
        return opening + history

    def _size(self) -> int:
        return sum(size for _, size in self._turns)
