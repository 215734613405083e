"""Notice a server that drops the start of a long prompt in silence, by the tokens that it says it has read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envrig.core.calls import REASONING, Reply, text_of

PROMPT_CUT = "prompt_cut"
ADVICE = (
    "the server cuts long prompts without an error, and this one may not have fitted, so the model would lose its "
    "task. Give the server a longer context (Ollama: OLLAMA_CONTEXT_LENGTH), or lower llm.context_tokens to the "
    "length that it has. Then run again."
)
_SMALLEST_WINDOW = 1000  # tokens. A lower count for a long prompt is only a placeholder.
_WORD = re.compile(r"\w+")

Messages = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class TokenCount:
    """What the server counted in a role's latest request. `varies` is False for one that always says the same."""

    body: dict[str, Any] | None = None
    tokens: int = 0
    varies: bool = False

    def after(self, body: dict[str, Any], reply: Reply) -> "TokenCount":
        if not _is_counted(reply) or reply.backend:  # a router's backends each count in their own way
            return TokenCount()
        return TokenCount(body, reply.prompt_tokens, self.varies or self.tokens not in (0, reply.prompt_tokens))

    def shows_cut(self, body: dict[str, Any], reply: Reply) -> bool:
        """Whether the next request was cut: its count is too low for its text, or for what it has added."""
        messages, tokens = body["messages"], reply.prompt_tokens
        if reply.warning == PROMPT_CUT or not _is_counted(reply):
            return reply.warning == PROMPT_CUT
        if tokens >= _SMALLEST_WINDOW and _needs_more(messages, tokens):
            return True
        if not (self.body and self.after(body, reply).varies):
            return False
        earlier = self.body["messages"]
        allowance = len(str(self.body.get("response_format", ""))) // 2  # some count a schema, which may shrink
        return (
            _needs_more(messages[len(earlier) :], tokens - self.tokens + allowance)
            and (messages[: len(earlier)], body.get("tools")) == (earlier, self.body.get("tools"))
            and _needs_more(messages, _SMALLEST_WINDOW)
            and not any(map(_has_reasoning, messages))  # which servers rightly drop from earlier turns
        )


def _is_counted(reply: Reply) -> bool:
    return bool(reply.prompt_tokens) and reply.warning not in ("no_usage", "bad_call")


def _needs_more(messages: Messages, tokens: int) -> bool:
    """Certainly more: a word takes at least one token. The test of the length only spares counting them."""
    text = "\n".join(map(text_of, messages))
    return len(text) > 5 * tokens and len(_WORD.findall(text)) > 1.1 * tokens


def _has_reasoning(message: dict[str, Any]) -> bool:
    signed_calls = "thought_signature" in str(message.get("tool_calls"))
    return any(map(message.get, REASONING)) or signed_calls or "</think" in text_of(message)
