"""`Model`: the one way to call a language model."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from envrig.core.calls import CURRENT_CALLS, Ask, CallLog, Reply, Request
from envrig.core.plain import require_plain
from envrig.core.supervision import EpisodeOver
from envrig.models.endpoints import endpoint_of
from envrig.params import LlmParams
from envrig.params.schema import BudgetParams
from envrig.runner.budget import Budget, Endpoint, Spent
from envrig.runner.gateway import ModelAccess, ModelGateway
from envrig.runner.journal import Journal
from envrig.utils.errors import EnvrigError, PromptRejectedError, explain
from envrig.utils.identity import digest, seed_from

Message = dict[str, Any]

# Its schema has the shape of real tools', so that a server which refuses those does so here.
_READY = {
    "name": "ready",
    "description": "Report that you are ready.",
    "parameters": {"type": "object", "properties": {"note": {"type": "string"}}, "additionalProperties": False},
}
_OUTSIDE_THE_BUDGET = (
    "a Model that you build yourself would spend outside the experiment's budget. "
    "Take one as an argument instead, as in `def __init__(self, model: envrig.Model)`."
)
_counting = threading.Lock()


@dataclass(frozen=True)
class ModelConfig:
    """All that decides what a role asks of its model. `revision` is the user's word for the model's version."""

    role: str
    model: str
    sampling: Mapping[str, Any]
    send_seed: bool
    context_tokens: int
    tool_format: str
    prompts: Mapping[str, str] = field(default_factory=dict)
    revision: str = ""

    @classmethod
    def of(cls, role: str, llm: LlmParams, prompts: Mapping[str, str] | None = None, revision: str = "") -> Self:
        sampling = {key: value for key, value in llm.sampling.items() if value is not None}
        return cls(
            role, llm.model, sampling, llm.send_seed, llm.context_tokens, llm.tool_format, prompts or {}, revision
        )


class Model:
    """A language model whose calls are recorded, priced, capped and replayed.

    In an experiment, do not build one: give an argument the annotation `envrig.Model`, and it arrives with the
    experiment's settings, journal and budget. Build one for `envrig.play` and other code of your own.

    Args:
        name: The model's name.
        journal: A file in which the calls are kept, so that the same program pays once. By default, in memory.
        budget: `{"tokens": ...}` or `{"usd": ...}`, for all that the journal holds.
        **settings: The other keys of `llm` in params.yaml, such as `base_url`, `sampling` and `price`.
    """

    def __init__(
        self,
        name: str,
        *,
        journal: str | PathLike[str] | None = None,
        budget: Mapping[str, float] | None = None,
        **settings: Any,
    ) -> None:
        try:
            llm = LlmParams.model_validate(settings | {"model": name})
            limits = BudgetParams.model_validate(dict(budget or {}))
        except ValidationError as error:
            raise EnvrigError(f"Model('{name}'): {explain(error)}") from error
        self.config = ModelConfig.of("model", llm)
        self._journal = Journal(Path(journal or ":memory:"))
        if limits.usd is not None and llm.price is None:
            raise EnvrigError(f"Model('{name}'): a budget in usd needs a price, such as {{'input': 1, 'output': 4}}.")
        self._journal.set_missing_costs((endpoints := {"model": endpoint_of(llm)}).items())
        access = model_access({"model": llm}, endpoints, Budget(limits.tokens, limits.usd))
        self._gateway = ModelGateway(self._journal, access)
        self._calls = CallLog()

    @property
    def spent(self) -> Spent:
        """The `tokens` and `usd` of all calls in the journal. Only a Model that you have built has it."""
        return self._journal.spending()

    def generate(self, messages: str | Sequence[Message], *, seed: object = None, **options: Any) -> Reply:
        """Send a prompt or a conversation, and wait for the reply. Any thread may call this.

        Args:
            messages: A user's message, or messages as in OpenAI's chat completions.
            seed: What the request's seed derives from, with the call's number. By default, the episode's or job's.
            **options: Further fields of the request, such as `tools` or `temperature`.

        Raises:
            PromptRejectedError: The prompt was too long, or a content filter declined it.
            ModelError: The call failed. The episode then ends as an `error`, even if this is caught.
        """
        return self._send(*self._request(messages, seed, options))

    async def generate_async(self, messages: str | Sequence[Message], *, seed: object = None, **options: Any) -> Reply:
        """As `generate`, for async code. Calls that are gathered run at the same time."""
        return await asyncio.to_thread(self._send, *self._request(messages, seed, options))

    def supports_tools(self) -> bool:
        """Whether to offer tools through the API. One short call finds out, and checks the key and the settings."""
        # With the role's own sampling, so that a setting that the server refuses shows at once.
        body = self._body([{"role": "user", "content": "Call the tool `ready` now."}], 0)
        tools = {} if self.config.tool_format == "text" else {"tools": [{"type": "function", "function": _READY}]}
        reply = self._send(self._call_log(), Request(self.config.role, body | tools, check=True))
        return self.config.tool_format == "native" or bool(tools and reply.message.get("tool_calls"))

    def _request(self, given: str | Sequence[Message], seed: object, options: Message) -> tuple[CallLog, Request]:
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not (isinstance(messages, Sequence) and messages and all(isinstance(each, dict) for each in messages)):
            raise EnvrigError(f'generate() takes a text, or a list of {{"role", "content"}} dicts, not {given!r:.80}')
        if ours := sorted({"model", "stream", "n"}.intersection(options)):
            raise EnvrigError(f"generate() takes no '{ours[0]}'.")
        require_plain(options, "the options of generate()")
        calls, role = self._call_log(), self.config.role
        with _counting:
            calls.counts[role] += 1
            index = calls.counts[role]
        if calls.is_closed or index > calls.max_calls:
            raise EpisodeOver
        if seed is None:
            seed = calls.seed if role.endswith("agent") else (calls.seed, role)
        body = self._body(list(messages), seed_from(seed, index) >> 1) | options
        return calls, Request(role, body, index, revision=self.config.revision)

    def _body(self, messages: list[Message], seed: int) -> dict[str, Any]:
        seeding = {"seed": seed} if self.config.send_seed else {}
        return {"model": self.config.model, "messages": messages, **seeding, **self.config.sampling}

    def _send(self, calls: CallLog, request: Request) -> Reply:
        calls.in_flight.append(request)
        try:
            reply = self._route(calls)(request)
        except EnvrigError as error:
            calls.error = calls.error or error
            raise
        finally:
            calls.in_flight.remove(request)
        calls.finished.append((request, reply))
        # A server that cuts a prompt in silence drops its start, which is the task.
        if not request.check and (reply.rejection or reply.warning == "prompt_cut"):
            raise PromptRejectedError(reply.rejection or "too_long")
        return reply

    def _call_log(self) -> CallLog:
        return CURRENT_CALLS.get() or self._calls

    def _route(self, calls: CallLog) -> Ask:
        if calls.ask:
            raise EnvrigError(_OUTSIDE_THE_BUDGET)
        self._gateway.stopped = None  # a server that was down may be back
        return partial(self._gateway.call, digest(calls.seed))


class RoleModel(Model):
    """A role's model in an experiment. Its calls belong to the episode or job in which they are made."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self._calls = CURRENT_CALLS.get() or CallLog()  # for the role's own threads, which have no context of ours

    @property
    def spent(self) -> Spent:
        raise EnvrigError("an experiment's Model does not know what was spent. The table llm_calls has it.")

    def _route(self, calls: CallLog) -> Ask:
        if not calls.ask:
            raise EnvrigError(
                f"the {self.config.role}'s Model was called outside an episode or job, such as in a constructor or in "
                "tasks(). Keep it there, and call it later."
            )
        return calls.ask


def model_access(models: Mapping[str, LlmParams], endpoints: Mapping[str, Endpoint], budget: Budget) -> ModelAccess:
    """For these roles' models. `endpoints` also has the agents that report their own tokens."""
    if not models:
        return ModelAccess(budget=budget, endpoints=endpoints)
    from envrig.models.client import Clients  # half a second of imports, which an offline run is spared

    return ModelAccess(Clients(models), max(llm.concurrency for llm in models.values()), budget, endpoints)
