"""Read what a server sent, and notice the ways in which servers go quietly wrong."""

import json
from typing import Any

from pydantic import BaseModel, Field

from envrig.core.calls import Reply, Request, tokens_sent
from envrig.core.plain import require_shallow
from envrig.utils.sizes import tokens_in
from envrig.utils.texts import encodable

WARNINGS = {
    "tools_ignored": "the server ignores or refuses tools, so the agent writes its actions as text.",
    "no_images": "the model takes no images, so the agent gets only the text of each observation.",
    "too_long": "a prompt was too long for the server and is being shortened. Lower llm.context_tokens.",
    "filtered": "the provider's content filter declined a call. An agent's episode is then an error, and a "
    "question of the designer or the miner is skipped.",
    "refused": "the model refused to answer. That counts as a malformed reply.",
    "bad_call": "the server could not parse a tool call of the model. That counts as a malformed reply.",
    "only_reasoning": "a reply held reasoning and no answer. Check the server's reasoning parser (vLLM: "
    "--reasoning-parser), or raise the token limit in llm.sampling.",
    "reply_cut": "a reply was cut off at its token limit. Raise that in llm.sampling.",
    "no_usage": "the server reports no token counts, so they are estimated from the length of the text.",
}


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: dict[str, Any] | None = None
    completion_tokens_details: dict[str, Any] | None = None


class _Choice(BaseModel):
    message: dict[str, Any]
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    provider: Any = None
    usage: _Usage | None = None


def read_response(body: Any, request: Request, choosing_format: bool) -> Reply:
    """Raises ValueError if `body` is no chat completion."""
    completion = _Completion.model_validate(body)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    if choice.finish_reason in ("error", "abort"):
        raise ValueError("the server broke off")
    require_shallow(choice.message, "a reply", ValueError)
    # Half of a surrogate pair is valid in JSON, and in nothing that stores it.
    message = json.loads(json.dumps(choice.message, ensure_ascii=False).encode(errors="replace"))
    prompt_tokens = usage.prompt_tokens or tokens_sent(request.body)
    # Gemini counts its thinking in the total alone, and bills it as output.
    completion_tokens = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt_tokens)
    ignored_tools = request.check and choosing_format and not message.get("tool_calls")
    details = usage.prompt_tokens_details or {}
    return Reply(
        message=message,
        finish_reason=choice.finish_reason,
        served_by=completion.model,
        backend=encodable(str(completion.provider or "")),
        prompt_tokens=prompt_tokens,
        cached_tokens=int(details.get("cached_tokens") or 0),
        cache_write_tokens=int(details.get("cache_write_tokens") or details.get("cache_creation_tokens") or 0),
        completion_tokens=completion_tokens if usage.prompt_tokens else tokens_in(message),
        reasoning_tokens=int((usage.completion_tokens_details or {}).get("reasoning_tokens") or 0),
        rejection="filtered" if choice.finish_reason == "content_filter" else None,
        warning="tools_ignored" if ignored_tools else _warning(request, choice, usage),
    )


def _warning(request: Request, choice: _Choice, usage: _Usage) -> str | None:
    message = choice.message
    if choice.finish_reason == "content_filter" or message.get("refusal"):
        return "filtered" if choice.finish_reason == "content_filter" else "refused"
    answered = message.get("content") or message.get("tool_calls")
    if not answered and (message.get("reasoning_content") or message.get("reasoning")):
        return "only_reasoning"
    if choice.finish_reason == "length" and not request.check:
        return "reply_cut"
    return None if usage.prompt_tokens else "no_usage"


def unreadable_call(request: Request, written: object) -> Reply:
    """Some servers answer a tool call that they cannot parse with an HTTP error. That is still the model's slip."""
    message = {"role": "assistant", "content": encodable(str(written or "(a tool call that could not be read)"))}
    prompt, completion = tokens_sent(request.body), tokens_in(message)
    return Reply(message, prompt_tokens=prompt, completion_tokens=completion, warning="bad_call")
