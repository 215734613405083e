"""Every model call passes here: from the journal if it can be, within the budget, and into the journal before use."""

import itertools
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import astuple, dataclass, field, replace

from envrig.core.calls import OWN_MODEL, Ask, Call, Reply, Request
from envrig.runner.budget import Budget, Endpoint, Spent
from envrig.runner.journal import CallKey, Journal, call_cost
from envrig.runner.requests import request_entries
from envrig.utils.errors import EnvrigError, ModelError
from envrig.utils.identity import digest
from envrig.utils.masking import Secrets
from envrig.utils.texts import encodable


@dataclass(frozen=True)
class ModelAccess:
    """`send` is called on at most `concurrency` threads at once. A ModelError fails the call, and any other the run."""

    send: Ask | None = None
    concurrency: int = 1
    budget: Budget = field(default_factory=Budget)
    endpoints: Mapping[str, Endpoint] = field(default_factory=dict)  # by role


class ModelGateway:
    """Any thread may call it.

    Attributes:
        stopped: Why no further call will start. Calls in flight still reach the journal.
    """

    def __init__(self, journal: Journal, access: ModelAccess) -> None:
        self.stopped: EnvrigError | None = None
        self._journal = journal
        self._access = access
        self._lock = threading.Condition()
        self._in_flight = 0
        self._pending: dict[CallKey, Future[Reply]] = {}
        self._used: dict[CallKey, Call] = {}
        self._used_by: defaultdict[str, set[CallKey]] = defaultdict(set)  # by job
        self._most_expensive = Spent()
        self._answered_once = False

    def call(self, job_id: str, request: Request) -> Reply:
        """Raises ModelError if this call failed, and `stopped` if the run cannot go on."""
        with self._lock:
            key = self._key_of(job_id, request)
            self._used_by[job_id].add(key)
            if request.reported:
                return self._save(key, request, Call(job_id, request.role, OWN_MODEL, "", request.reported)).reply
            if call := self._load(key):
                return Secrets(request.body).restore(call.reply) if call.is_masked else call.reply
            is_first = key not in self._pending
            future = self._pending.setdefault(key, Future())
        if is_first:
            try:
                future.set_result(self._pay_for(key, job_id, request))
            except BaseException as error:
                future.set_exception(error)
            with self._lock:
                del self._pending[key]
        return future.result()

    def calls_of(self, job_id: str) -> list[CallKey]:
        """The calls that a job has used, once it has finished."""
        with self._lock:
            return sorted(self._used_by.pop(job_id, set()) & self._used.keys())

    def mark_used(self, keys: Iterable[CallKey]) -> None:
        """For the calls behind a result that came from the journal."""
        with self._lock:
            for key in keys:
                self._load(key)

    def take_used(self) -> list[Call]:
        """The calls that jobs have used since this was last asked, new or from the journal."""
        with self._lock:
            used, self._used = self._used, {}
        return list(used.values())

    @property
    def overrun(self) -> str | None:
        """Why nothing more may be spent, if that is so."""
        return self._access.budget.overrun(self._journal.spending())

    def stop(self, reason: EnvrigError) -> None:
        with self._lock:
            self.stopped = self.stopped or reason
            self._lock.notify_all()

    def wait_for_calls_in_flight(self) -> None:
        """After a stop."""
        with self._lock:
            self._lock.wait_for(lambda: not self._in_flight)

    def _key_of(self, job_id: str, request: Request) -> CallKey:
        """Replies that users have paid for are kept under these digests, so they must never change."""
        address = self._endpoint(request).address
        if request.check:
            return digest("check", request.body), address
        if request.reported:  # an episode that starts again has really paid again
            keys = ((digest("reported", job_id, request.index, n), address) for n in itertools.count())
            return next(key for key in keys if not self._journal.get_call(*key))
        key = digest("call", job_id, request.index, request.revision, request.body), address
        if (call := self._load(key)) and call.reply.is_empty and (errors := self._journal.errors_of(job_id)):
            return digest(key[0], errors), address  # the job failed on such replies, and the server may be fixed
        return key

    def _load(self, key: CallKey) -> Call | None:
        if key not in self._used and (call := self._journal.get_call(*key)):
            self._used[key] = call
        return self._used.get(key)

    def _pay_for(self, key: CallKey, job_id: str, request: Request) -> Reply:
        if not self._access.send:
            raise EnvrigError("no model is set up to answer.")
        with self._lock:
            self._lock.wait_for(self._may_start)
            self._in_flight += 1
        try:
            reply = replace(self._access.send(request), call_id=key[0])
            self._record(key, job_id, request, reply)
            return reply
        except Exception as error:
            # Until a call has worked, a failure that retries did not cure is more likely the set-up than chance.
            if isinstance(error, ModelError) and (self._answered_once or not error.retryable):
                raise
            self.stop(error if isinstance(error, EnvrigError) else EnvrigError(f"a model call failed: {error!r}"))
            raise EnvrigError(str(self.stopped)) from error
        finally:
            with self._lock:
                self._in_flight -= 1
                self._lock.notify(sys.maxsize if self.stopped else self._max_in_flight - self._in_flight)

    @property
    def _max_in_flight(self) -> int:
        # The first call goes alone, so that a refused key is refused once.
        # So does the first that is no check, under a budget, since nothing says yet what one costs.
        is_alone = not self._answered_once or (self._access.budget.is_set and not self._most_expensive.tokens)
        return 1 if is_alone else self._access.concurrency

    def _may_start(self) -> bool:
        if not self.stopped and (overrun := self.overrun):
            self.stop(EnvrigError(overrun))
        if self.stopped:
            raise EnvrigError(str(self.stopped))
        expected = self._journal.spending() + self._most_expensive * self._in_flight
        return self._in_flight < self._max_in_flight and not self._access.budget.overrun(expected)

    def _record(self, key: CallKey, job_id: str, request: Request, reply: Reply) -> None:
        secrets = Secrets(request.body)
        hidden = replace(reply, message=secrets.hide(reply.message))
        prompt = secrets.hide(encodable(str(request.body["messages"][-1].get("content"))))
        owner, role = (None, "check") if request.check else (job_id, request.role)
        call = Call(owner, role, request.body["model"], prompt, hidden, is_masked=hidden != reply)
        request_key, entries = request_entries(self._journal, encodable(request.body), secrets)
        with self._lock:
            self._save(key, request, replace(call, request=request_key), entries)
            self._answered_once = True

    def _save(self, key: CallKey, request: Request, call: Call, entries: Iterable[tuple[str, str]] = ()) -> Call:
        price, reply = self._endpoint(request).price, replace(call.reply, call_id=key[0])
        cost = price.of(reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens) if price else None
        self._used[key] = call = replace(call, reply=reply, endpoint=key[1], cost=cost)
        self._journal.put_calls([call], entries)
        if not request.check:
            self._most_expensive = Spent(*map(max, astuple(self._most_expensive), astuple(call_cost(call))))
        return call

    def _endpoint(self, request: Request) -> Endpoint:
        return self._access.endpoints.get(request.role, Endpoint())
