"""A role's side of a model call."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from envrig.core.calls import Ask, Reply, Request
from envrig.models.templates import render
from envrig.utils.errors import ModelError
from envrig.utils.identity import seed_from
from envrig.utils.sizes import CHARACTERS_PER_TOKEN, clip

Message = dict[str, Any]
Answer = TypeVar("Answer")

# Its schema has the shape of real tools', so that a server which refuses those does so here.
_READY = {
    "name": "ready",
    "description": "Report that you are ready.",
    "parameters": {"type": "object", "properties": {"note": {"type": "string"}}, "additionalProperties": False},
}
_THINKING = re.compile(r"^.*</think(?:ing)?>|<think(?:ing)?>.*$", re.DOTALL | re.IGNORECASE)
_ONE_LINE_TAG = re.compile(r"<(?!data)(\w+)>[^<\n]+</\1>")
_MIN_CHARS = 1_000


@dataclass(frozen=True)
class ModelConfig:
    """All that decides what a role asks of its model."""

    role: str
    model: str
    sampling: Mapping[str, Any]
    send_seed: bool
    context_tokens: int
    tool_format: str
    prompts: Mapping[str, str]


class FormatError(ValueError):
    """A reply that does not follow the format. The message tells the model what to mend."""


class Chat:
    """One job's calls to its model.

    Attributes:
        room: How many characters a prompt may have. It shrinks whenever the server finds one too long.
        native_tools: Whether to offer tools through the API.
    """

    def __init__(self, voice: ModelConfig, ask: Ask, seed: object) -> None:
        self._voice = voice
        self._ask = ask
        self._seed = seed
        self._calls = 0
        self.room = voice.context_tokens * CHARACTERS_PER_TOKEN * 3 // 4  # the last quarter is for the reply
        # With the role's own sampling, so that a setting that the server refuses shows at once.
        body = self._body([{"role": "user", "content": "Call the tool `ready` now."}], 0)
        tools = {} if voice.tool_format == "text" else {"tools": [{"type": "function", "function": _READY}]}
        check = ask(Request(voice.role, body | tools, check=True))
        self.native_tools = voice.tool_format == "native" or bool(tools and check.message.get("tool_calls"))

    def prompt(self, name: str, **variables: object) -> str:
        return render(self._voice.prompts[name], **variables)

    def send(self, messages: Callable[[], list[Message]], **more: object) -> Reply:
        """Send what `messages` builds within the present `room`."""
        while True:
            self._calls += 1
            sent = messages()
            body = self._body(sent, seed_from(self._seed, self._calls) >> 1) | more
            reply = self._ask(Request(self._voice.role, body))
            # A server that cuts a prompt in silence drops its start, which is the task.
            if reply.rejection != "too_long" and reply.warning != "prompt_cut":
                return reply
            self.room = min(self.room, len(str(sent))) // 2
            if self.room < _MIN_CHARS:
                raise ModelError("even the shortest prompt is too long for the server. Raise its context length.")

    def consult(self, system: str, question: Callable[[int], str], read: Callable[[str], Answer]) -> Answer | None:
        """Ask one question, and once more if the reply is malformed. None if it stays so, or a filter declines.

        Args:
            system: The instructions, which are the same for every task.
            question: Builds the question within a number of characters.
            read: Parses a reply, or raises FormatError.
        """
        correction: list[Message] = []

        def messages() -> list[Message]:
            room = self.room - len(system) - len(str(correction))
            return [{"role": "system", "content": system}, {"role": "user", "content": question(room)}, *correction]

        for _ in range(2):
            # A call that fails stops the run: going on without its answer would let an outage change the result.
            reply = self.send(messages)
            if reply.rejection:
                break
            said = answer_in(reply.message)
            try:
                # Small models hand back the format's own placeholders, which would pass for an answer.
                if copied := [tag for tag in _ONE_LINE_TAG.finditer(system) if tag[0] in said]:
                    raise FormatError(f"You copied the description of <{copied[0][1]}>. Put your own answer there.")
                return read(said)
            except FormatError as problem:
                correction = [
                    {"role": "assistant", "content": clip(said, self.room // 6) or "(nothing)"},
                    {"role": "user", "content": f"{problem} Answer again, in the format that was asked for."},
                ]
        return None

    def _body(self, messages: list[Message], seed: int) -> dict[str, Any]:
        seeding = {"seed": seed} if self._voice.send_seed else {}
        return {"model": self._voice.model, "messages": messages, **seeding, **self._voice.sampling}


def answer_in(message: Message) -> str:
    """A message's text without the model's thinking, which may mention actions that it then decided against."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return _THINKING.sub("", str(content)).strip()


def tagged(text: str, *tags: str) -> list[tuple[str, str]]:
    """Each `<tag>content</tag>` of these tags, in order."""
    found = re.findall(rf"<({'|'.join(tags)})>((?:(?!<\1>).)*?)</\1>", text, re.DOTALL | re.IGNORECASE)
    return [(tag.lower(), content) for tag, content in found]


def last_tagged(text: str, tag: str) -> str:
    """The content of the last such tag, on one line. Empty if there is none."""
    return " ".join("".join(content for _, content in tagged(text, tag)[-1:]).split())
