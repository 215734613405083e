"""Every model call passes here, in the parent: from the journal if it can be, and into the journal before use."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from queue import SimpleQueue

from envrig.core.calls import OWN_MODEL, Ask, Call, Reply, Request, no_model
from envrig.runner.budget import Budget, Endpoint, Spent
from envrig.runner.journal import Journal, call_cost
from envrig.utils.errors import EnvrigError, ModelError
from envrig.utils.identity import digest
from envrig.utils.masking import Secrets
from envrig.utils.texts import encodable

Deliver = Callable[[Reply | ModelError], None]


@dataclass(frozen=True)
class ModelAccess:
    """`ask` is called on threads, at most `concurrency` at once. A ModelError fails the call, any other the run."""

    ask: Ask = no_model
    concurrency: int = 1
    budget: Budget = field(default_factory=Budget)
    tariffs: Mapping[str, Endpoint] = field(default_factory=dict)  # by role


@dataclass
class _Pending:
    key: str
    endpoint: str
    job_id: str | None
    request: Request
    waiting: list[Deliver]


class ModelGateway:
    """Used from one thread. A finished call comes back to that thread through `post`.

    Attributes:
        stopped: Why no further call will start. Calls in flight still reach the journal.
    """

    def __init__(self, journal: Journal, access: ModelAccess, post: Callable[[Callable[[], None]], None]) -> None:
        self.stopped: EnvrigError | None = None
        self.in_flight = 0
        self._journal = journal
        self._access = access
        self._post = post
        self._pending: dict[tuple[str, str], _Pending] = {}
        self._queue: deque[_Pending] = deque()
        self._starting: SimpleQueue[_Pending | None] = SimpleQueue()
        self._callers = 0
        self._used: dict[tuple[str, str], Call] = {}
        self._dearest = Spent()
        self._answered_once = False

    def ask(self, job_id: str, index: int, request: Request, deliver: Deliver) -> None:
        if request.reported:
            deliver(self._write_down(job_id, index, request.reported))
            return
        place = ("check",) if request.check else ("call", job_id, index, request.revision)
        key = digest(*place, request.body)
        endpoint, call = self._tariff(request.role).endpoint, self.recall(key, request.role)
        if call and call.reply.is_empty and not request.check and (faults := self._journal.faults_of(job_id)):
            # The job broke on replies like this one, and the server may have been mended since.
            call = self.recall(key := digest(key, faults), request.role)
        if call:
            deliver(Secrets(request.body).restore(call.reply) if call.is_masked else call.reply)
        elif pending := self._pending.get((key, endpoint)):
            pending.waiting.append(deliver)
        else:
            pending = _Pending(key, endpoint, None if request.check else job_id, request, [deliver])
            self._pending[key, endpoint] = pending
            self._queue.append(pending)
            self._start_calls()

    def recall(self, call_id: str, role: str) -> Call | None:
        """A call that the role's endpoint answered, from the journal. It now counts as used."""
        key = call_id, self._tariff(role).endpoint
        if key not in self._used and (call := self._journal.get_call(*key)):
            self._used[key] = call
        return self._used.get(key)

    def take_used(self) -> list[Call]:
        """The calls that jobs have used since this was last asked, new or from the journal."""
        used, self._used = self._used, {}
        return list(used.values())

    @property
    def overrun(self) -> str | None:
        """Why nothing more may be spent, if that is so."""
        return self._access.budget.overrun(self._journal.spending())

    def stop(self, reason: EnvrigError) -> None:
        self.stopped = self.stopped or reason

    def close(self) -> None:
        for _ in range(self._callers):
            self._starting.put(None)

    def _start_calls(self) -> None:
        # The first call goes alone, so that a refused key is refused once.
        # So does the first that is no check, under a budget, since nothing says yet what one costs.
        alone = not self._answered_once or (self._access.budget.is_set and not self._dearest.tokens)
        while self._queue and not self.stopped and self.in_flight < (1 if alone else self._access.concurrency):
            if overrun := self.overrun:
                self.stop(EnvrigError(overrun))
            elif self._access.budget.overrun(self._journal.spending() + self._dearest * self.in_flight):
                return  # the calls in flight may use up what is left
            else:
                self.in_flight += 1
                self._starting.put(self._queue.popleft())
                if self._callers < self.in_flight:
                    self._callers += 1
                    # Daemons, unlike an executor's threads, so that Ctrl-C need not wait for the model.
                    threading.Thread(target=self._keep_calling, daemon=True).start()

    def _keep_calling(self) -> None:
        while pending := self._starting.get():
            self._call(pending)

    def _call(self, pending: _Pending) -> None:
        outcome: Reply | EnvrigError
        try:
            outcome = self._access.ask(pending.request)
        except EnvrigError as error:
            outcome = error
        except Exception as error:
            outcome = EnvrigError(f"a model call failed: {error!r}")
        self._post(partial(self._finish, pending, outcome))

    def _finish(self, pending: _Pending, outcome: Reply | EnvrigError) -> None:
        self.in_flight -= 1
        del self._pending[pending.key, pending.endpoint]
        if isinstance(outcome, Reply):
            outcome = self._keep(pending, outcome)
        # Until a call has worked, any failure is more likely the set-up than bad luck.
        elif not (isinstance(outcome, ModelError) and (self._answered_once or not outcome.passing)):
            self.stop(outcome)
            return
        for deliver in pending.waiting:
            deliver(outcome)
        self._start_calls()

    def _keep(self, pending: _Pending, reply: Reply) -> Reply:
        request, secrets = pending.request, Secrets(pending.request.body)
        reply = replace(reply, call_id=pending.key)
        hidden = replace(reply, message=secrets.hide(reply.message))
        prompt = secrets.hide(encodable(str(request.body["messages"][-1].get("content"))))
        role = "check" if request.check else request.role
        call = Call(pending.job_id, role, request.body["model"], prompt, hidden, is_masked=hidden != reply)
        self._file(call, request.role)
        self._answered_once = True
        return reply

    def _write_down(self, job_id: str, index: int, reported: Reply) -> Reply:
        # An episode that starts again has really paid again.
        keys = (digest("reported", job_id, index, attempt) for attempt in itertools.count())
        reply = replace(reported, call_id=next(key for key in keys if not self._journal.get_call(key, "")))
        self._file(Call(job_id, "agent", OWN_MODEL, "", reply), "agent")
        return reply

    def _file(self, call: Call, role: str) -> None:
        tariff, reply = self._tariff(role), call.reply
        counts = reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens
        cost = tariff.price.of(*counts) if tariff.price else None
        self._journal.put_calls([call := replace(call, endpoint=tariff.endpoint, cost=cost)])
        self._used[reply.call_id, call.endpoint] = call
        if call.role != "check":
            self._dearest = Spent(*map(max, astuple(self._dearest), astuple(call_cost(call))))

    def _tariff(self, role: str) -> Endpoint:
        return self._access.tariffs.get(role, Endpoint())
