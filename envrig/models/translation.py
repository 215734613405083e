"""Between the bodies of Chat Completions, in which all calls are made and kept, and Pydantic AI's types."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import messages as parts
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from envrig.core.calls import PARTS, text_of

Body = dict[str, Any]

_PARTS = TypeAdapter(list[parts.ModelResponsePart])
_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "max_tokens", "parallel_tool_calls", "tool_choice")},
    **{name: name for name in ("presence_penalty", "frequency_penalty", "logit_bias")},
    "max_completion_tokens": "max_tokens",
    "stop": "stop_sequences",
    "reasoning_effort": "thinking",
}
_HANDLED_ELSEWHERE = ("model", "messages", "tools", "response_format", "seed")  # neither API has a seed


def messages_of(given: Sequence[Body], model: Model) -> list[parts.ModelMessage]:
    messages: list[parts.ModelMessage] = []
    tool_names: dict[str, str] = {}
    for message in given:
        if message["role"] == "assistant":
            reply = parts.ModelResponse(_reply_parts(message), model_name=model.model_name, provider_name=model.system)
            tool_names |= {call.tool_call_id: call.tool_name for call in reply.tool_calls}
            messages.append(reply)
            continue
        earlier = messages.pop().parts if messages and isinstance(messages[-1], parts.ModelRequest) else []
        messages.append(parts.ModelRequest([*earlier, _request_part(message, tool_names)]))
    return messages


def _request_part(message: Body, tool_names: dict[str, str]) -> parts.ModelRequestPart:
    if message["role"] in ("system", "developer"):
        return parts.SystemPromptPart(text_of(message))
    if message["role"] == "tool":
        return parts.ToolReturnPart(tool_names[message["tool_call_id"]], text_of(message), message["tool_call_id"])
    content = message["content"]
    return parts.UserPromptPart(content if isinstance(content, str) else list(map(_user_content, content)))


def _user_content(part: Body) -> parts.UserContent:
    if part["type"] == "text":
        return str(part["text"])
    url = part["image_url"]["url"]
    return parts.BinaryContent.from_data_uri(url) if url.startswith("data:") else parts.ImageUrl(url)


def _reply_parts(message: Body) -> list[parts.ModelResponsePart]:
    """As the provider gave them, with their reasoning, unless the reply has been edited since."""
    text, calls = text_of(message), message.get("tool_calls") or []
    given = parts.ModelResponse(_PARTS.validate_python(message.get(PARTS, [])))
    unedited = (given.text or "").strip() == text.strip()
    if given.parts and unedited and [call.tool_call_id for call in given.tool_calls] == [call["id"] for call in calls]:
        return list(given.parts)
    rebuilt = (
        parts.ToolCallPart(each["function"]["name"], each["function"]["arguments"], each["id"]) for each in calls
    )
    return [*([parts.TextPart(text)] if text else []), *rebuilt]


def parameters_of(body: Body) -> ModelRequestParameters:
    # Strict mode would make a tool's optional arguments required.
    tools = [
        ToolDefinition(
            name=function["name"],
            description=function.get("description"),
            parameters_json_schema=function.get("parameters") or {"type": "object", "properties": {}},
            strict=function.get("strict", False),
        )
        for function in (tool["function"] for tool in body.get("tools", ()))
    ]
    match body.get("response_format"):
        case {"json_schema": given}:
            schema = OutputObjectDefinition(given["schema"], given.get("name"), strict=given.get("strict"))
            return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=schema)
        case {"type": "json_object"}:
            anything = OutputObjectDefinition({"type": "object"})
            return ModelRequestParameters(function_tools=tools, output_mode="prompted", output_object=anything)
    return ModelRequestParameters(function_tools=tools)


def settings_of(body: Body) -> Body:
    """A field that Chat Completions lacks, such as Claude's `thinking`, is sent as it is."""
    settings = dict(_known_settings(body))
    extra = {name: value for name, value in body.items() if name not in (*_SETTINGS, *_HANDLED_ELSEWHERE)}
    return settings | ({"extra_body": extra} if extra else {})


def _known_settings(body: Body) -> Iterator[tuple[str, Any]]:
    for name in _SETTINGS.keys() & body.keys():
        match name, body[name]:
            case "stop", str(one):
                yield _SETTINGS[name], [one]
            case "reasoning_effort", "none":
                yield _SETTINGS[name], False
            case "tool_choice", {"function": {"name": tool}}:
                yield name, [tool]
            case _, value:
                yield _SETTINGS[name], value


def completion_of(response: parts.ModelResponse) -> Body:
    calls = [
        {
            "id": call.tool_call_id,
            "type": "function",
            "function": {"name": call.tool_name, "arguments": call.args_as_json_str()},
        }
        for call in response.tool_calls
    ]
    optional = {
        "tool_calls": calls,
        "reasoning_content": response.thinking,
        "refusal": (response.provider_details or {}).get("refusal"),
        PARTS: _PARTS.dump_python(list(response.parts), mode="json", exclude_none=True),
    }
    message = {"role": "assistant", "content": response.text} | {key: value for key, value in optional.items() if value}
    usage, finish = response.usage, "tool_calls" if response.finish_reason == "tool_call" else response.finish_reason
    return {
        "model": response.model_name,
        "choices": [{"message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "completion_tokens_details": {
                "reasoning_tokens": usage.details.get("reasoning_tokens") or usage.details.get("thinking_tokens")
            },
        },
    }
