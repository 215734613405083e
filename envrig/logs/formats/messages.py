"""Chat messages, which several formats share with small differences."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator

from envrig.logs.formats.base import Part, at, decoded
from envrig.logs.formats.transcript import Call, Transcript, text_of, tool_call

# Parts of a message's content, as Anthropic and Vercel's AI SDK name them.
_CALLS, _RESULTS = ("tool_use", "tool-call"), ("tool_result", "tool-result")
_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "tool-call": "assistant", "tool-response": "tool"}


class _ToolResult(Part):
    call_id: str | None = at("tool_use_id", "toolCallId", default=None)
    content: Any = at("content", "output.value", "output", "result", default=None)
    failed: bool | None = at("is_error", "isError", default=None)


class ToolCall(Part):
    id: str | None = at("id", "toolCallId", default=None)
    name: str = at("function.name", "custom.name", "name", "toolName", "function")
    arguments: Any = at("function.arguments", "custom.input", "arguments", "input", "args", default=None)

    def call(self) -> Call:
        return tool_call(self.name, self.arguments, self.id)


def _as_objects(calls: Any) -> Any:
    """Some harnesses keep each call as JSON in a string, and some the whole list."""
    return list(map(decoded, calls)) if isinstance(calls := decoded(calls), list) else calls


class Message(Part):
    role: Annotated[str, BeforeValidator(lambda role: _ROLES.get(role, role) if isinstance(role, str) else role)]
    content: Any = at("content", "message.content", default=None)
    refusal: str | None = None
    reasoning: Any = at("reasoning_content", "reasoning", default=None)
    tool_calls: Annotated[list[ToolCall] | None, BeforeValidator(_as_objects)] = at(
        "tool_calls", "message.tool_calls", default=None
    )
    function_call: ToolCall | None = None
    call_id: str | None = at("tool_call_id", "id", default=None)
    failed: bool | None = at("is_error", "isError", default=None)

    @property
    def prose(self) -> str:
        return text_of(self._without(_CALLS)) or self.refusal or ""

    def calls(self) -> list[Call]:
        listed = self.tool_calls or ([self.function_call] if self.function_call else [])
        return [each.call() for each in listed or map(ToolCall.model_validate, self._parts(_CALLS))]

    def add_to(self, transcript: Transcript) -> None:
        match self.role:
            case "assistant":
                calls, prose = self.calls(), self.prose
                transcript.agent(prose or (text_of(self.reasoning) if calls else ""), calls)
            case "tool" | "function" if isinstance(self.content, str) or not self._parts(_RESULTS):
                transcript.result(text_of(self.content), self.call_id, self.failed or None)
            case "user" | "tool" | "function":
                results = list(map(_ToolResult.model_validate, self._parts(_RESULTS)))
                for result in results:
                    transcript.result(text_of(result.content), result.call_id, result.failed)
                if (text := text_of(self._without(_RESULTS))) or not results:
                    transcript.user(text)
            case "system" | "developer":
                transcript.system(text_of(self.content))
            case _:
                raise ValueError(f"a message has the role {self.role!r:.40}, not system, user, assistant or tool")

    def _parts(self, kinds: tuple[str, ...]) -> list[dict[str, Any]]:
        parts = self.content if isinstance(self.content, list) else ()
        return [part for part in parts if isinstance(part, dict) and part.get("type") in kinds]

    def _without(self, kinds: tuple[str, ...]) -> Any:
        if not isinstance(self.content, list):
            return self.content
        return [part for part in self.content if not (isinstance(part, dict) and part.get("type") in kinds)]


def with_messages(transcript: Transcript, messages: Iterable[Message]) -> Transcript:
    for message in messages:
        message.add_to(transcript)
    return transcript
