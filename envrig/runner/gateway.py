"""Every model call passes here: from the journal if it can be, within the budget, and into the journal before use."""

import itertools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from envrig.core.calls import OWN_MODEL, Ask, Call, Reply, Request, images_in, text_of
from envrig.runner.budget import Budget, Endpoint, Spent, cost_of
from envrig.runner.journal import CallKey, Journal
from envrig.runner.requests import StoredRequest
from envrig.runner.truncation import ADVICE, PROMPT_CUT, TokenCount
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
    before_paying: Callable[[str, Request], None] = lambda job_id, request: None  # may stop the run


class ModelGateway:
    """Any thread may call it.

    Attributes:
        stopped: Why no further call will start. Calls in flight still reach the journal.
    """

    def __init__(
        self, journal: Journal, access: ModelAccess, on_call: Callable[[Call, bool], None] = lambda call, is_new: None
    ) -> None:
        self._on_call = on_call
        self.stopped: EnvrigError | None = None
        self._journal = journal
        self._access = access
        self._lock = threading.Condition(lock := threading.RLock())  # notified when a call may start
        self._finished = threading.Condition(lock)
        self._in_flight = 0
        self._pending: set[CallKey] = set()
        self._used: dict[CallKey, Call] = {}
        self._used_by: defaultdict[str, set[CallKey]] = defaultdict(set)  # by job
        # By job and then by role, since the agent's calls and a user's take turns.
        self._last_request: defaultdict[str, dict[str, StoredRequest]] = defaultdict(dict)
        self._last_count: defaultdict[str, dict[str, TokenCount]] = defaultdict(dict)
        self._most_expensive = Spent()
        self._answered_once = False

    def call(self, job_id: str, request: Request) -> Reply:
        """Raises ModelError if this call failed, and `stopped` if the run cannot go on."""
        if request.reported:
            return self._record_reported(job_id, request, request.reported)
        count = TokenCount() if request.check else self._last_count[job_id].get(request.role, TokenCount())
        reply = self._reply_to(job_id, request, count)
        if not (request.check or self._endpoint(request).is_hosted):  # those refuse a long prompt, and may be routers
            self._last_count[job_id][request.role] = count.after(request.body, reply)
        return reply

    def _reply_to(self, job_id: str, request: Request, count: TokenCount) -> Reply:
        key = self._key_of(job_id, request, count)
        with self._lock:
            self._used_by[job_id].add(key)
            self._finished.wait_for(lambda: key not in self._pending)  # another thread may be paying for it
            if call := self._used.get(key):
                if call.reply.warning == PROMPT_CUT:  # another thread has only just paid for it
                    raise EnvrigError(ADVICE)
                return Secrets(request.body).restore(call.reply) if call.is_masked else call.reply
            self._pending.add(key)
        try:
            return self._pay_for(key, job_id, request, count)
        finally:
            with self._lock:
                self._pending.remove(key)
                self._finished.notify_all()

    def calls_of(self, job_id: str) -> list[CallKey]:
        """The calls that a job has used, once it has finished."""
        with self._lock:
            self._last_request.pop(job_id, None)
            self._last_count.pop(job_id, None)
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
        return self._access.budget.overrun(self._journal.spending()) if self._access.budget.is_set else None

    def stop(self, reason: EnvrigError) -> None:
        with self._lock:
            self.stopped = self.stopped or reason
            self._lock.notify_all()

    def wait_for_calls_in_flight(self) -> None:
        """After a stop."""
        with self._lock:
            self._lock.wait_for(lambda: not self._in_flight)

    def _key_of(self, job_id: str, request: Request, count: TokenCount) -> CallKey:
        """Replies that users have paid for are kept under these digests, so they must never change."""
        place = ("check",) if request.check else ("call", request.shared_as or job_id, request.index, request.revision)
        call = self._load(key := (digest(*place, request.body), self._endpoint(request).address))
        if call and call.reply.is_empty and not request.check and (errors := self._journal.errors_of(job_id)):
            call = self._load(key := (digest(key[0], errors), key[1]))  # the job failed on such replies: ask again
        while call and count.shows_cut(request.body, call.reply):  # it was paid for, but is of no use
            call = self._load(key := (digest(key[0], PROMPT_CUT), key[1]))
        return key

    def _load(self, key: CallKey) -> Call | None:
        if key not in self._used and (call := self._journal.get_call(*key)):
            with self._lock:
                self._used[key] = call
            self._on_call(call, False)
        return self._used.get(key)

    def _record_reported(self, job_id: str, request: Request, reported: Reply) -> Reply:
        with self._lock:  # an episode that starts again has really paid again, so each report gets a new key
            numbers = itertools.count(len(self._used_by[job_id]))  # past those that this job has taken
            keys = ((digest("reported", job_id, n), self._endpoint(request).address) for n in numbers)
            self._used_by[job_id].add(key := next(key for key in keys if not self._journal.get_call(*key)))
            return self._save(key, request, Call(job_id, request.role, OWN_MODEL, "", reported)).reply

    def _pay_for(self, key: CallKey, job_id: str, request: Request, count: TokenCount) -> Reply:
        if not self._access.send:
            raise EnvrigError("no model is set up to answer.")
        with self._lock:
            self._lock.wait_for(self._may_start)
            self._in_flight += 1
        try:
            self._access.before_paying(job_id, request)
            reply = replace(self._access.send(request), call_id=key[0])
            is_cut = count.shows_cut(request.body, reply)
            self._record(key, job_id, request, replace(reply, warning=PROMPT_CUT) if is_cut else reply)
            if is_cut:
                raise EnvrigError(f"in a call of the {request.role}: {ADVICE}")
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
        if (budget := self._access.budget).is_set and self._in_flight < self._max_in_flight:
            return not budget.overrun(self._journal.spending() + self._most_expensive * self._in_flight)
        return self._in_flight < self._max_in_flight

    def _record(self, key: CallKey, job_id: str, request: Request, reply: Reply) -> None:
        stored = self._last_request[job_id].get(request.role, StoredRequest()).followed_by(request.body)
        last = request.body["messages"][-1]
        prompt, hidden = encodable(text_of(last) if images_in(last) else str(last.get("content"))), reply
        if secrets := stored.secrets:
            prompt, hidden = secrets.hide(prompt), replace(reply, message=secrets.hide(reply.message))
        owner, role = (None, "check") if request.check else (request.shared_as or job_id, request.role)
        model = request.body["model"]
        call = Call(owner, role, model, prompt, hidden, is_masked=hidden != reply, request=stored.reference)
        self._save(key, request, call, stored.entries)
        self._last_request[job_id][request.role], self._answered_once = stored, True

    def _save(self, key: CallKey, request: Request, call: Call, entries: Iterable[tuple[str, str]] = ()) -> Call:
        price, reply = self._endpoint(request).price, replace(call.reply, call_id=key[0])
        cost = cost_of(reply, price) if price else None
        self._journal.put_calls([call := replace(call, reply=reply, endpoint=key[1], cost=cost)], entries)
        with self._lock:
            self._used[key], most = call, self._most_expensive
            if not request.check:
                self._most_expensive = Spent(max(most.tokens, reply.tokens), max(most.usd, cost or 0))
        self._on_call(call, True)
        return call

    def _endpoint(self, request: Request) -> Endpoint:
        return self._access.endpoints.get(request.role, Endpoint())
