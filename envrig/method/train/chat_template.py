"""Do for the agent's requests what a server would: apply the model's chat template, and parse its tool calls."""

import json
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError
from trl.chat_template_utils import add_response_schema, parse_response, supports_tool_calling

from envrig.core.calls import Reply, Request, text_of
from envrig.method.train.kv_cache import Tokens
from envrig.method.train.sampling import Draft
from envrig.models import checks
from envrig.models.model import Message
from envrig.utils.errors import EnvrigError

MAX_REPLY_TOKENS = 512  # unless llm.sampling has a limit


class ChatTemplate:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**20
        stops = model.generation_config.eos_token_id
        self._stops = {tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])}
        self._takes_tools = supports_tool_calling(tokenizer)
        self._parses = bool(getattr(tokenizer, "response_template", None))
        with suppress(ValueError):  # for a template that TRL does not know, the agent finds the calls in the text
            self._parses = self._parses or bool(add_response_schema(tokenizer))

    def answer_check(self, request: Request) -> Reply:
        """From what the template can do. An untrained model may well fail a check that its server passes."""
        if request.body.get("tools") and self._takes_tools:
            return Reply({"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "ready"}}]})
        if request.body["messages"] == checks.IMAGE["messages"]:
            return Reply(rejection="unsupported")
        return Reply({"role": "assistant", "content": "".join(_listed_in(request.body)) or "ready"})

    def draft(self, body: Mapping[str, Any], seed: int, temperature: float | None) -> Draft | None:
        """None if the prompt fills the context. Without a `temperature`, the request's own holds."""
        try:
            prompt = self._tokenizer.apply_chat_template(
                list(map(_for_template, body["messages"])),
                tools=body.get("tools"),
                add_generation_prompt=True,
                return_dict=False,
                **body.get("chat_template_kwargs", {}),
            )
        except TemplateError as error:
            raise EnvrigError(f"the model's chat template refuses the agent's messages: {error}") from error
        options = [self._whole_reply(text) for text in _listed_in(body)]
        wanted = body.get("max_tokens") or body.get("max_completion_tokens") or MAX_REPLY_TOKENS
        limit = min(max(map(len, options), default=wanted), self._context - len(prompt))
        temperature = temperature or body.get("temperature", 1)
        return (
            Draft(tuple(prompt), options, limit, self._stops, temperature, random.Random(seed)) if limit > 0 else None
        )

    def reply(self, body: Mapping[str, Any], draft: Draft) -> Reply:
        # With its special tokens, which may be the marks of a call.
        text = self._tokenizer.decode(draft.written[: len(draft.written) - draft.has_stopped])
        message = {"role": "assistant", "content": text}
        if self._parses and not draft.options:
            message = _for_api(parse_response(self._tokenizer, [*draft.written], [*draft.prompt], body.get("tools")))
        # The agent would blame an empty reply on the server, but here it is the model's own slip.
        return Reply(
            message | ({"content": " "} if Reply(message).is_empty else {}),
            "stop" if draft.has_stopped else "length",
            prompt_tokens=len(draft.prompt),
            completion_tokens=len(draft.written),
        )

    def _whole_reply(self, text: str) -> Tokens:
        tokens = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return *tokens, self._tokenizer.eos_token_id


def _listed_in(body: Mapping[str, Any]) -> Sequence[str]:
    return [checks.choice_reply(choice) for choice in checks.choices_in(body.get("response_format"))]


def _for_template(message: Message) -> Message:
    """The API has a call's arguments as JSON text, and templates take an object."""
    calls = [
        call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls") or ()
    ]
    return message | {"content": text_of(message)} | ({"tool_calls": calls} if calls else {})


def _for_api(message: Message) -> Message:
    calls = [
        {
            "id": f"call{at:05}",
            "type": "function",
            "function": function | {"arguments": json.dumps(function["arguments"])},
        }
        for at, function in enumerate(call["function"] for call in message.get("tool_calls") or ())
    ]
    return message | ({"tool_calls": calls} if calls else {})
