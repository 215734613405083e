"""A call to a model, as roles make it and the journal keeps it."""

import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from envrig.utils.errors import EnvrigError
from envrig.utils.sizes import CHARACTERS_PER_TOKEN

SCRIPTED_MODEL = "envrig-scripted"  # how the scripted endpoint signs its replies
OWN_MODEL = "own agent"  # stands for the model behind tokens that an agent reports
UNRECORDED = "unrecorded"  # the endpoint of a call in the first format, which kept none
PARTS = "provider_parts"  # a reply as Responses or Messages gave it, with its encrypted reasoning
SIGNED = ("thinking_blocks", "reasoning_details", PARTS)  # valid only after the history that they were written for
REASONING = ("reasoning_content", "reasoning", *SIGNED)
_THINKING = re.compile(r"^.*</think(?:ing)?>|<think(?:ing)?>.*$", re.DOTALL | re.IGNORECASE)
_THINKING_TAG = re.compile(r"</?think(?:ing)?>", re.IGNORECASE)
_IMAGE_CHARS = 1500 * CHARACTERS_PER_TOKEN  # about what providers count for a screenshot


def text_of(message: dict[str, Any]) -> str:
    """Without its images and other parts."""
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return str(content)


def images_in(message: dict[str, Any]) -> int:
    content = message.get("content")
    return sum(isinstance(part, dict) and "image_url" in part for part in content) if isinstance(content, list) else 0


def size_of(messages: Iterable[dict[str, Any]]) -> int:
    """In characters of text. Base64 says nothing of the tokens that it stands for."""
    size = 0
    for message in messages:
        plain = {key: value for key, value in message.items() if key != PARTS}
        if images := images_in(message):
            plain["content"] = text_of(message)
        size += len(str(plain)) + len(", ") + images * _IMAGE_CHARS
    return size


def tokens_sent(body: dict[str, Any]) -> int:
    """An estimate, which errs on the high side."""
    return (size_of(body["messages"]) + len(str(body.get("tools", "")))) // CHARACTERS_PER_TOKEN + 1


@dataclass(frozen=True)
class Request:
    """A chat completion to be made.

    Attributes:
        role: Whose endpoint and price to use, such as agent.
        body: The request as the API takes it.
        index: Which time the job makes this request, from 1. The built-in roles count all their requests instead.
        check: It tests the key and the model, so one reply serves every job that asks.
        reported: The tokens of calls that a user's agent made itself. They are only written down.
        revision: The user's version of the agent, since one model name may stand for new weights.
        shared_as: Stands for the job in the call's key, so that episodes with one seed share the reply.
    """

    role: str
    body: dict[str, Any]
    index: int = 0
    check: bool = False
    reported: "Reply | None" = None
    revision: str = ""
    shared_as: str = ""

    @property
    def is_agents(self) -> bool:
        return self.role.rpartition(".")[2] == "agent" or (self.check and self.role == "model")


@dataclass(frozen=True)
class Reply:
    """What came back. The cache's tokens are part of the prompt's, and reasoning tokens part of the completion's.

    Attributes:
        message: The assistant's message, with any fields that the provider added.
        rejection: How the server declined, if the caller can adapt: too_long, filtered, no_tools or unsupported.
        warning: What looked wrong with the server's answer.
        call_id: Its key in the journal.
        backend: Which of its servers a router says it has used.
        cost: In US dollars, from a Model that you have built and that has a price. An experiment has it in its store.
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
    cache_write_tokens: int = 0
    backend: str = ""
    cost: float | None = None

    @property
    def text(self) -> str:
        """The message's text without the model's thinking, which may mention actions that it then decided against."""
        return _THINKING.sub("", text_of(self.message)).strip()

    @property
    def reasoning(self) -> str:
        """The model's thinking, as far as the provider shows it."""
        given = self.message.get("reasoning_content") or self.message.get("reasoning")
        inline = "\n".join(_THINKING.findall(text_of(self.message)))
        return (given if isinstance(given, str) else _THINKING_TAG.sub("", inline)).strip()

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def is_empty(self) -> bool:
        return not any(self.message.get(key) for key in ("content", "tool_calls", "refusal"))


@dataclass(frozen=True)
class Call:
    """A paid call. `job_id` is None for a check, and `prompt` is the request's last message.

    `cost` is in US dollars, at its role's price when it was made. It is None if there was none.
    `is_masked` says that the reply repeated a secret of its request, which a replay has to put back.
    `request` is the journal's key for the whole request. It is empty for a call of release 0.1.
    """

    job_id: str | None
    role: str
    model: str
    prompt: str
    reply: Reply
    endpoint: str = UNRECORDED
    cost: float | None = None
    is_masked: bool = False
    request: str = ""


Ask = Callable[[Request], Reply]
Generate = Callable[..., Reply]  # a Model's `generate`


@dataclass
class CallLog:
    """The model calls of one episode, or of one other job. Each Model that is used there writes to it.

    Attributes:
        ask: The way to the experiment's gateway. None outside an experiment.
        seed: What the calls' seeds derive from.
        max_calls: For each role.
        counts: By role, how many calls have started.
        repeats: How often each request has been made.
        in_flight: The calls that wait for their reply.
        error: Why a call failed, kept in case the caller hides it.
        is_decided: Whether a call that fails now can no longer change the verdict.
        is_closed: No further call may start.
    """

    ask: Ask | None = None
    seed: object = 0
    max_calls: float = math.inf
    counts: Counter[str] = field(default_factory=Counter)
    repeats: Counter[str] = field(default_factory=Counter)
    in_flight: list[Request] = field(default_factory=list)
    finished: list[tuple[Request, Reply]] = field(default_factory=list)
    error: EnvrigError | None = None
    is_decided: Callable[[], bool] | None = None
    is_closed: bool = False

    @property
    def is_exhausted(self) -> bool:
        return any(count > self.max_calls for count in self.counts.values())


CURRENT_CALLS: ContextVar[CallLog | None] = ContextVar("calls", default=None)
CALLS_BY_THREAD: dict[int, CallLog | None] = {}  # the same, for the threads that such a thread starts


@contextmanager
def logging_calls(ask: Ask | None, seed: object, max_calls: float = math.inf) -> Iterator[CallLog]:
    """Without an `ask`, calls take the way of the enclosing job. One that failed is raised again at the end."""
    outer = CURRENT_CALLS.get()
    calls = CALLS_BY_THREAD[threading.get_ident()] = CallLog(ask or (outer.ask if outer else None), seed, max_calls)
    token = CURRENT_CALLS.set(calls)
    try:
        yield calls
    finally:
        calls.is_closed, CALLS_BY_THREAD[threading.get_ident()] = True, outer
        CURRENT_CALLS.reset(token)
    if calls.error:
        raise calls.error
