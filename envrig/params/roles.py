"""The sections that say who plays each role, and with which model."""

import re
import shlex
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from envrig.params.providers import OPENAI, OPENAI_KEY, provider_of
from envrig.params.section import Amount, Count, CountOrZero, Seconds, Section, Share, Text
from envrig.utils.errors import EnvrigError, require_plain_address


class PriceParams(Section):
    """US dollars per million tokens."""

    input: Amount
    output: Amount
    cached: Amount | None = None
    """By default, as much as other input."""
    cache_write: Amount | None = None
    """By default 1.25 times the input, as at the providers that report such tokens."""

    def of(self, prompt: float, cached: float, completion: float, cache_write: float = 0) -> float:
        read = self.input if self.cached is None else self.cached
        write = 1.25 * self.input if self.cache_write is None else self.cache_write
        plain = (prompt - cached - cache_write) * self.input
        return (plain + cached * read + cache_write * write + completion * self.output) / 1e6


class LlmParams(Section):
    base_url: Text = ""
    """The server. Empty means `OPENAI_BASE_URL`, or else the provider that the model's name implies."""
    model: Text = ""
    """The model's name."""
    api: Literal["auto", "chat_completions", "responses", "messages"] = "auto"
    """`auto` is Messages for Claude, Responses for OpenAI's reasoning models, and else Chat Completions."""
    key_variable: str = OPENAI_KEY
    """The environment variable that holds the key. The default stands for a well-known provider's usual one."""
    moved: dict[str, str] = {}
    """`{OLD: NEW}` says that a server has a new address, so that its replies are kept."""
    sampling: dict[str, JsonValue] = {}
    """Fields of the request, such as `{temperature: 0.7}`."""
    send_seed: bool = True
    """Send a `seed` that derives from the episode's identity, unless the server refuses it."""
    tool_format: Literal["auto", "native", "constrained", "text"] = "auto"
    """How the built-in agent acts: by `native` tool calls, `constrained` to the listed actions, or in `text`."""
    context_tokens: Annotated[int, Field(ge=2048, strict=True)] = 32_000
    """The built-in roles keep prompts to three quarters of this, at three characters a token."""
    price: PriceParams | None = None
    """Dollars per million tokens: `{input: 0.4, cached: 0.1, output: 1.6}`. By default, the list price if known."""
    concurrency: Annotated[Count, Field(le=512)] = 16
    """The most calls in flight, over all roles. Fewer are sent while a server limits or times out."""
    timeout: Seconds = 600
    """Seconds that one try of a call may take."""
    retries: Annotated[CountOrZero, Field(le=100)] = 8
    """Further tries per call. A rate limit is waited out for 30 s per retry."""

    @field_validator("key_variable")
    @classmethod
    def _is_no_key(cls, name: str) -> str:
        # Not a ValueError, whose report would show the value.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise EnvrigError("llm.key_variable must name an environment variable, in capitals. Never put a key there.")
        return name

    @field_validator("base_url")
    @classmethod
    def _is_plain_address(cls, url: str) -> str:
        return url and require_plain_address(url, "llm.base_url", "http://HOST:PORT/v1")

    @field_validator("moved")
    @classmethod
    def _are_plain_addresses(cls, moved: dict[str, str]) -> dict[str, str]:
        for url in (*moved, *moved.values()):
            require_plain_address(url, "each address in llm.moved", "http://HOST:PORT/v1")
        return moved

    @field_validator("sampling")
    @classmethod
    def _is_only_sampling(cls, sampling: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if ours := sorted({"model", "messages", "tools", "stream", "n"}.intersection(sampling)):
            raise ValueError(f"'{ours[0]}' is not yours to set")
        return sampling

    @property
    def address(self) -> str:
        """A name alone never takes a call past a server that the user has set: a local model may have that name too."""
        provider = provider_of(self.model)
        return (self.base_url or provider.address_set or OPENAI.address_set or provider.address).rstrip("/")

    def with_overrides(self, own: dict[str, Any]) -> "LlmParams":
        """These shared settings under a role's own. Its sampling adds to the shared one, key by key."""
        shared, own = self.model_dump(), own | {"sampling": self.sampling | own.get("sampling", {})}
        theirs = LlmParams.model_validate(shared | own)
        if urlsplit(theirs.address)[:2] != urlsplit(self.address)[:2]:
            shared |= {"key_variable": OPENAI_KEY, "price": None, "api": "auto"}  # those were another server's
        if theirs.model != self.model:
            shared |= {"price": None, "api": "auto"}  # those were another model's
        return LlmParams.model_validate(shared | own)


class ModelUserParams(Section):
    """For the Model that a bridge takes in an argument of this name."""

    llm: dict[str, Any] = {}
    """The keys of `llm` that differ for this role."""

    @field_validator("llm")
    @classmethod
    def _are_llm_keys(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "concurrency" in given:
            raise ValueError("concurrency is shared by all roles, so set llm.concurrency")
        LlmParams.model_validate(given)
        return given


class RoleParams(ModelUserParams):
    kind: str = "offline"
    """`offline`, `llm`, or `module:name` for your own. The agent may also be a `command`."""


class AgentParams(RoleParams):
    command: list[str] = []
    """The program to run, where `kind` is `command`."""
    max_seconds: Seconds = 600
    """An own agent's time in an episode, without the environment's and its Model's. Then it is stopped and graded."""
    concurrency: Annotated[Count, Field(le=512)] = 1
    """Episodes at once in each worker, on threads, for an own agent that takes no Model."""
    version: Annotated[str, BeforeValidator(lambda given: "" if given is None else str(given))] = ""
    """Any text. Change it when something that envrig cannot see changes, such as a model's weights."""

    @field_validator("command", mode="before")
    @classmethod
    def _as_words(cls, given: Any) -> Any:
        return shlex.split(given) if isinstance(given, str) else [str(word) for word in given or []]

    @model_validator(mode="after")
    def _has_its_command(self) -> Self:
        if self.kind == "command" and not self.command:
            raise ValueError("kind is command, so set agent.command, such as: python my_agent.py")
        return self


class DesignerParams(RoleParams):
    objective: str = "curriculum"
    """What makes a wrapper worth keeping: `curriculum`, `signal`, `band` or `weakness`."""
    search_rollouts: Count = 12
    """The most that `curriculum` spends on one task in a round."""
    rollouts: Annotated[Count, Field(ge=2)] = 5
    """Per wrapper, for `signal`, `weakness` and `envrig try`."""
    max_revisions: CountOrZero = 5
    """How often a task's wrapper may be sent back."""
    band: tuple[Share, Share] = (0.3, 0.7)
    """The success rates that `band` aims between."""
    band_rollouts: Count = 24
    """The most that `band` spends on one proposal."""
    weakness: Text = ""
    """The behaviour that `weakness` drills, in words."""
    measure: Text = ""
    """Code that defines `measure(steps)`, in place of the designer's."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.band[1] - self.band[0] < 0.1 - 1e-9:
            raise ValueError("band must be [low, high], at least 0.1 apart, such as [0.3, 0.7]")
        if self.objective == "weakness" and not self.weakness.strip():
            raise ValueError("the objective is weakness, so name one in designer.weakness: 'answers without reading'")
        return self


class MinerParams(RoleParams):
    max_skills: Count = 150
    """Per arm."""
    max_replays: Count = 300
    """Per arm and task, to cut a win down to what it needed."""
    test_rollouts: CountOrZero = 4
    """Per arm and training task, to test the new skills. None are spent where agent and miner are both `offline`."""
