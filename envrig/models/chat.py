"""What the built-in roles share: templates, prompts that fit, and answers in tags."""

import re
from collections.abc import Callable
from typing import TypeVar

from envrig.core.calls import Reply, size_of
from envrig.models import checks
from envrig.models.model import Message, Model
from envrig.models.templates import render, variables_of
from envrig.utils.errors import ModelError, PromptRejectedError
from envrig.utils.sizes import CHARACTERS_PER_TOKEN, clip, fitted

Answer = TypeVar("Answer")

_ONE_LINE_TAG = re.compile(r"<(?!data)(\w+)>[^<\n]+</\1>")
_MIN_CHARS = 1_000


class FormatError(ValueError):
    """A reply that does not follow the format. The message tells the model what to fix."""


def characters_for(context_tokens: int) -> int:
    """The most that a prompt may have. A quarter of the context is for the reply."""
    return context_tokens * CHARACTERS_PER_TOKEN * 3 // 4


class Chat:
    """A built-in role's prompts to its model, within the model's context.

    Attributes:
        max_chars: Of a prompt. It shrinks whenever the server finds one too long.
        native_tools: Whether to offer tools through the API.
    """

    def __init__(self, model: Model, seed: object) -> None:
        self._model = model._numbered(seed)
        self.max_chars = characters_for(model.config.context_tokens)
        self.native_tools, self.tool_format = model.supports_tools(), model.config.tool_format
        self._takes_images: bool | None = None

    def obeys_schemas(self) -> bool:
        return checks.UNGUESSABLE in self._model._check(checks.SCHEMA).text

    def takes_images(self) -> bool:
        if self._takes_images is None:
            self._takes_images = not self._model._check(checks.IMAGE).rejection
        return self._takes_images

    def uses(self, template: str, variable: str) -> bool:
        return variable in variables_of(self._model.config.prompts[template])

    def with_policy(self, system: str, instructions: str) -> str:
        """In a template of its own, so that a user's system prompt cannot lose it."""
        return f"{system}\n\n{self.prompt('policy', instructions=instructions)}" if instructions else system

    def prompt(self, name: str, **variables: object) -> str:
        return render(self._model.config.prompts[name], **variables)

    def send(self, messages: Callable[[], list[Message]], **options: object) -> Reply:
        """Send what `messages` builds within the present `max_chars`."""
        while True:
            try:
                return self._model.generate(sent := messages(), **options)
            except PromptRejectedError as rejected:
                if rejected.reason != "too_long":
                    raise
            self.max_chars = min(self.max_chars, size_of(sent)) // 2
            if self.max_chars < _MIN_CHARS:
                raise ModelError("even the shortest prompt is too long for the server. Raise its context length.")

    def consult(self, system: str, question: Callable[[int], str], read: Callable[[str], Answer]) -> Answer | None:
        """Ask one question, and once more if the reply is malformed. None if it stays so, or a filter declines.

        Args:
            system: The instructions, which are the same for every task.
            question: Builds the question, with each of its parts cut to a number of characters.
            read: Parses a reply, or raises FormatError.
        """
        correction: list[Message] = []

        def messages() -> list[Message]:
            left = max(self.max_chars - len(system) - len(str(correction)), self.max_chars // 8)
            asked = fitted(question, left)
            return [{"role": "system", "content": system}, {"role": "user", "content": asked}, *correction]

        for _ in range(2):
            # A call that fails stops the run: going on without its answer would let an outage change the result.
            try:
                reply = self.send(messages)
            except PromptRejectedError:
                break
            said = reply.text
            try:
                if reply.finish_reason == "length":  # what looks like an answer may be a draft
                    raise FormatError("Your reply was cut off. Be brief.")
                # Small models hand back the format's own placeholders, which would pass for an answer.
                if copied := [tag for tag in _ONE_LINE_TAG.finditer(system) if tag[0] in said]:
                    raise FormatError(f"You copied the description of <{copied[0][1]}>. Put your own answer there.")
                return read(said)
            except FormatError as problem:
                correction = [
                    {"role": "assistant", "content": clip(said, self.max_chars // 6) or "(nothing)"},
                    {"role": "user", "content": f"{problem} Answer again, in the format that was asked for."},
                ]
        return None


def tagged(text: str, *tags: str) -> list[tuple[str, str]]:
    """Each `<tag>content</tag>` of these tags, in order."""
    found = re.findall(rf"<({'|'.join(tags)})>((?:(?!<\1>).)*?)</\1>", text, re.DOTALL | re.IGNORECASE)
    return [(tag.lower(), content) for tag, content in found]


def last_tagged(text: str, tag: str) -> str:
    """The content of the last such tag, on one line. Empty if there is none."""
    return " ".join("".join(content for _, content in tagged(text, tag)[-1:]).split())
