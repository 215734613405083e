"""A call to a model, as roles make it and the journal keeps it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from envrig.utils.errors import EnvrigError

SCRIPTED_MODEL = "envrig-scripted"  # how the scripted endpoint signs its replies
OWN_MODEL = "own agent"  # stands for the model behind tokens that an agent reports
UNRECORDED = "unrecorded"  # the endpoint of a call in the first format, which kept none


@dataclass(frozen=True)
class Request:
    """A chat completion to be made.

    Attributes:
        role: Whose endpoint to use: agent, designer or miner.
        body: The request as the API takes it.
        check: It tests the key and the model, so one reply serves every job that asks.
        reported: The tokens of calls that a user's agent made itself. They are only written down.
        revision: The user's version of the agent, since one model name may stand for new weights.
    """

    role: str
    body: dict[str, Any]
    check: bool = False
    reported: "Reply | None" = None
    revision: str = ""


@dataclass(frozen=True)
class Reply:
    """What came back. Cached tokens are part of the prompt's, and reasoning tokens part of the completion's.

    Attributes:
        message: The assistant's message, with any fields that the provider added.
        rejection: How the server declined, if the caller can adapt: too_long, no_tools or filtered.
        warning: What looked wrong with the server's answer.
        call_id: Its key in the journal.
    """

    message: dict[str, Any] = field(default_factory=dict)
    finish_reason: str | None = None
    served_by: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    seconds: float = 0.0
    rejection: str | None = None
    warning: str | None = None
    call_id: str = ""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def is_empty(self) -> bool:
        return not (self.message.get("content") or self.message.get("tool_calls"))


@dataclass(frozen=True)
class Call:
    """A paid call. `job_id` is None for a check, and `prompt` is the request's last message.

    `cost` is in US dollars, at its role's price when it was made. It is None if there was none.
    `is_masked` says that the reply repeated a secret of its request, which a replay has to put back.
    """

    job_id: str | None
    role: str
    model: str
    prompt: str
    reply: Reply
    endpoint: str = UNRECORDED
    cost: float | None = None
    is_masked: bool = False


Ask = Callable[[Request], Reply]


def no_model(request: Request) -> Reply:
    if request.reported:
        return request.reported
    raise EnvrigError("no model is set up to answer.")
