"""Chat messages, which several formats share with small differences."""

from collections.abc import Iterable
from typing import Any

from envrig.logs.formats.base import Part, at
from envrig.logs.formats.transcript import Call, Transcript, text_of, tool_call


class ToolCall(Part):
    id: str | None = None
    name: str = at("function.name", "custom.name", "name", "function")
    arguments: Any = at("function.arguments", "custom.input", "arguments", "input", "args", default=None)

    def call(self) -> Call:
        return tool_call(self.name, self.arguments, self.id)


class Message(Part):
    role: str
    content: Any = None
    refusal: str | None = None
    reasoning: Any = at("reasoning_content", "reasoning", default=None)
    tool_calls: list[ToolCall] | None = None
    function_call: ToolCall | None = None
    call_id: str | None = at("tool_call_id", "id", default=None)
    failed: bool | None = at("is_error", "isError", default=None)

    @property
    def prose(self) -> str:
        return text_of(self._without("tool_use")) or self.refusal or ""

    def calls(self) -> list[Call]:
        listed = self.tool_calls or ([self.function_call] if self.function_call else [])
        return [each.call() for each in listed or map(ToolCall.model_validate, self._parts("tool_use"))]

    def add_to(self, transcript: Transcript) -> None:
        match self.role:
            case "assistant":
                calls, prose = self.calls(), self.prose
                transcript.agent(prose or (text_of(self.reasoning) if calls else ""), calls)
            case "tool" | "function":
                transcript.result(text_of(self.content), self.call_id, self.failed or None)
            case "user":
                results = self._parts("tool_result")
                for part in results:
                    transcript.result(text_of(part.get("content")), part.get("tool_use_id"), part.get("is_error"))
                if (text := text_of(self._without("tool_result"))) or not results:
                    transcript.user(text)
            case "system" | "developer":
                transcript.system(text_of(self.content))
            case _:
                raise ValueError(f"a message has the role {self.role!r:.40}, not system, user, assistant or tool")

    def _parts(self, kind: str) -> list[dict[str, Any]]:
        """Gateways pass on Anthropic's calls and results, which are parts of the content."""
        parts = self.content if isinstance(self.content, list) else ()
        return [part for part in parts if isinstance(part, dict) and part.get("type") == kind]

    def _without(self, kind: str) -> Any:
        if not isinstance(self.content, list):
            return self.content
        return [part for part in self.content if not (isinstance(part, dict) and part.get("type") == kind)]


def with_messages(transcript: Transcript, messages: Iterable[Message]) -> Transcript:
    for message in messages:
        message.add_to(transcript)
    return transcript
