"""`Model`: the one way to call a language model."""

import asyncio
import json
import threading
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from envrig.core.calls import CALLS_BY_THREAD, CURRENT_CALLS, Ask, CallLog, Reply, Request
from envrig.core.supervision import EpisodeOver
from envrig.models import checks
from envrig.models.endpoints import endpoint_of, model_access
from envrig.params import LlmParams
from envrig.params.schema import BudgetParams
from envrig.runner.budget import Budget, Spent, cost_of
from envrig.runner.gateway import ModelGateway
from envrig.runner.journal import Journal
from envrig.utils.errors import EnvrigError, ModelError, PromptRejectedError, explain
from envrig.utils.identity import digest, seed_from

Message = dict[str, Any]

BRIDGE_ROLES = ("user", "judge")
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

    _seed_of_numbers: object = None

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
        endpoints = {"model": endpoint_of(llm)}
        if limits.usd is not None and endpoints["model"].price is None:
            raise EnvrigError(f"Model('{name}'): a budget in usd needs a price, such as {{'input': 1, 'output': 4}}.")
        self._journal.set_missing_costs(endpoints.items())
        access = model_access({"model": llm}, endpoints, Budget(limits.tokens, limits.usd))
        self._gateway = ModelGateway(self._journal, access)
        self._calls, self._price = CallLog(), endpoints["model"].price

    @property
    def spent(self) -> Spent:
        """The `tokens` and `usd` of all calls in the journal. Only a Model that you have built has it."""
        return self._journal.spending()

    def generate(self, messages: str | Sequence[Message], **options: Any) -> Reply:
        """Send a prompt or a conversation, and wait for the reply. Any thread may call this.

        Args:
            messages: A user's message, or messages as in OpenAI's chat completions.
            **options: Further fields of the request, such as `tools` or `temperature`.

        Raises:
            PromptRejectedError: The prompt was too long, or a content filter declined it.
            ModelError: The call failed. The episode then ends as an `error`, even if this is caught.
        """
        return self._send(*self._request(messages, options))

    async def generate_async(self, messages: str | Sequence[Message], **options: Any) -> Reply:
        """As `generate`, for async code. Calls that are gathered run at the same time."""
        return await asyncio.to_thread(self._send, *self._request(messages, options))

    def supports_tools(self) -> bool:
        """Whether to offer tools through the API. One short call finds out, and checks the key and the settings."""
        if self.config.tool_format == "text":
            self._check(checks.PLAIN)
            return False
        if (reply := self._check(checks.TOOLS)).rejection:
            self._check(checks.PLAIN)  # the objection to tools may hide one to a setting
        return self.config.tool_format == "native" or bool(reply.message.get("tool_calls"))

    def _check(self, asked: Message) -> Reply:
        """With the role's own sampling, so that a setting that the server refuses shows at once."""
        return self._send(self._call_log(), Request(self.config.role, self._body([], 0) | asked, check=True))

    def _with_prompts(self, prompts: Mapping[str, str]) -> Self:
        """For a built-in role outside an experiment. The copy shares the journal and the budget."""
        prompted = copy(self)
        prompted.config = replace(self.config, prompts=prompts)
        return prompted

    def _numbered(self, seed: object) -> Self:
        """For the built-in roles, whose paid replies are kept under each call's number and the seed that it gives."""
        numbered = copy(self)
        numbered._seed_of_numbers = seed
        return numbered

    def _request(self, given: str | Sequence[Message], options: Message) -> tuple[CallLog, Request]:
        is_own_code = self._seed_of_numbers is None
        messages, options = _checked(given, options) if is_own_code else (cast(list[Message], given), options)
        calls, role = self._call_log(), self.config.role
        # By its content, so that the order in which threads arrive changes neither a call's key nor its seed.
        content = digest(role.rpartition(".")[2], messages, options) if is_own_code else role
        with _counting:
            calls.counts[role] += 1
            calls.repeats[content] += 1
            index = calls.repeats[content]
        if calls.is_closed or calls.counts[role] > calls.max_calls:
            raise EpisodeOver
        source = (calls.seed, content) if is_own_code else self._seed_of_numbers
        body = self._body(messages, seed_from(source, index) >> 1) | options
        # Few servers honour a seed, so only sharing a reply makes a user or a judge the same for all arms.
        shared_as = digest(calls.seed) if role in BRIDGE_ROLES else ""
        return calls, Request(role, body, index, revision=self.config.revision, shared_as=shared_as)

    def _body(self, messages: list[Message], seed: int) -> dict[str, Any]:
        seeding = {"seed": seed} if self.config.send_seed else {}
        return {"model": self.config.model, "messages": messages, **seeding, **self.config.sampling}

    def _send(self, calls: CallLog, request: Request) -> Reply:
        calls.in_flight.append(request)
        try:
            reply = self._route(calls)(request)
        except EnvrigError as error:
            if not (calls.is_decided and calls.is_decided()):
                calls.error = calls.error or error
            raise
        finally:
            calls.in_flight.remove(request)
        calls.finished.append((request, reply))
        if reply.rejection and not request.check:
            raise PromptRejectedError(reply.rejection)
        return reply

    def _call_log(self) -> CallLog:
        return CURRENT_CALLS.get() or self._calls

    def _route(self, calls: CallLog) -> Ask:
        if calls.ask:
            raise EnvrigError(_OUTSIDE_THE_BUDGET)
        return partial(self._call_gateway, digest(calls.seed))

    def _call_gateway(self, job_id: str, request: Request) -> Reply:
        self._gateway.stopped = None  # there is no run to stop, and a server that was down may be back
        try:
            reply = self._gateway.call(job_id, request)
        except EnvrigError as error:
            if isinstance(cause := error.__cause__, ModelError):
                raise ModelError(str(cause), cause.retryable) from None
            raise
        return replace(reply, cost=cost_of(reply, self._price)) if self._price else reply


class RoleModel(Model):
    """A role's model in an experiment. Its calls belong to the episode or job in which they are made."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self._built_in, self._built_on = CURRENT_CALLS.get(), threading.get_ident()

    @property
    def spent(self) -> Spent:
        raise EnvrigError("an experiment's Model does not know what was spent. The table llm_calls has it.")

    def _call_log(self) -> CallLog:
        """A user's threads have no context of ours. A role was built in its job, and a bridge on its job's thread."""
        return CURRENT_CALLS.get() or self._built_in or CALLS_BY_THREAD.get(self._built_on) or CallLog()

    def _route(self, calls: CallLog) -> Ask:
        if not calls.ask:
            raise EnvrigError(
                f"the {self.config.role}'s Model was called outside an episode or job, such as in a constructor or in "
                "tasks(). Keep it there, and call it later."
            )
        return calls.ask


def _checked(given: str | Sequence[Message], options: Message) -> tuple[list[Message], Message]:
    """As plain data, since a call that could not be recorded must not be paid for. An SDK's objects become dicts."""
    if ours := sorted({"model", "stream", "n"}.intersection(options)):
        raise EnvrigError(f"generate() takes no '{ours[0]}'.")
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    try:
        plain = partial(to_jsonable_python, exclude_none=True)
        messages, options = json.loads(json.dumps([given, options], default=plain, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise EnvrigError(f"generate() takes only what JSON can hold: {error}") from error
    if not (isinstance(messages, list) and messages and all(isinstance(each, dict) for each in messages)):
        raise EnvrigError(f'generate() takes a text, or a list of {{"role", "content"}} dicts, not {given!r:.80}')
    return messages, options
