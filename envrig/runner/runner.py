"""The one runner. Workers do the work; this process alone calls the model and writes the journal."""

import itertools
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

from envrig.core import Environment
from envrig.core.calls import Call, Reply, Request, logging_calls
from envrig.runner.file_audit import Access, reading_as, tracking_files
from envrig.runner.gateway import ModelAccess, ModelGateway
from envrig.runner.inputs import Inputs
from envrig.runner.jobs import CachedJob, Job, Plan, Result
from envrig.runner.journal import Journal
from envrig.runner.pool import Pool
from envrig.runner.process import Executor, LocalExecutor
from envrig.runner.progress import Progress
from envrig.runner.worker import Event, Worker, WorkerSetup
from envrig.utils.errors import EnvrigError

MAX_ERRORS_IN_A_ROW = 20
logger = logging.getLogger(__name__)


@dataclass
class _RunningPlan:
    """A plan, and the results of its present batch so far."""

    plan: Plan[Any]
    results: list[Any] | None = None
    missing: int = 0
    value: Any = None


class Runner:
    """Runs jobs in worker processes. Results never depend on `workers`, `threads` or `executor`.

    Args:
        make_env: Builds an environment inside a worker, so it must pickle.
        journal: Where finished episodes and model replies are kept and looked up.
        workers: How many processes.
        threads: How many jobs overlap in each process while they wait for a model.
        model: Answers what jobs ask.
        progress: Told of each job.
        timeout: The seconds after which a call into an environment counts as hung.
        make_others: Builds the environments that Chains may name.
        executor: Where the processes run. By default, on this machine.
        inputs: Told of the local files that jobs read.

    Attributes:
        on_result: Gets each result, new or from the journal.
    """

    def __init__(
        self,
        make_env: Callable[[], Environment],
        journal: Journal,
        workers: int = 1,
        threads: int = 1,
        model: ModelAccess | None = None,
        progress: Progress | None = None,
        timeout: float = 600,
        make_others: Mapping[str, Callable[[], Environment]] | None = None,
        executor: Executor | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        self.on_result: Callable[[object], None] = lambda result: None
        self.journal = journal
        self._inputs, self._local = inputs, inputs.local if inputs else None
        self._progress = progress or Progress("")
        self._gateway = ModelGateway(journal, model or ModelAccess(), self._progress.on_call)
        setup = WorkerSetup(make_env, threads, timeout, make_others or {}, self._local)
        self._pool = Pool(executor or LocalExecutor(), setup, self._gateway, workers)
        self._errors_in_a_row = 0
        self._tickets = itertools.count()
        self._awaited: dict[int, tuple[Job[Any], _RunningPlan, int]] = {}
        self._crashes: Counter[int] = Counter()  # by ticket

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._gateway.stop(EnvrigError("the run has ended."))
        self._pool.close()

    def run(self, jobs: Sequence[Job[Result]]) -> list[Result]:
        """The jobs' results, in their order."""

        def plan() -> Plan[list[Result]]:
            return (yield jobs)

        return self.drive([plan()])[0]

    def drive(self, plans: Sequence[Plan[Result]]) -> list[Result]:
        """Advance all plans side by side, so that a slow one holds up no other, and return what each returns."""
        driven = [_RunningPlan(plan) for plan in plans]
        for each in driven:
            self._advance(each)
        while self._awaited:
            if (overrun := self._gateway.overrun) and any(job.is_unmetered for job in self._pool.waiting()):
                self._gateway.stop(EnvrigError(overrun))
            if not self._gateway.stopped:
                self._pool.dispatch()
            elif not any(job.is_unmetered for _, job in self._pool.running()):
                self._gateway.wait_for_calls_in_flight()  # all that is being paid for reaches the journal first
                raise self._gateway.stopped
            self._handle(self._pool.events.get())
        return [each.value for each in driven]

    def run_here(self, role: str, job_id: str, work: Callable[[], Result]) -> Result:
        """A role's code in this process, with its model calls and the files that it reads handled as in a worker."""
        with self.tracking(), logging_calls(partial(self._gateway.call, job_id), job_id), reading_as(role):
            return work()

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Notes the local files that roles and environments read in this process."""
        accesses: list[Access] = []
        with tracking_files(self._local, accesses.append):
            yield
        if self._inputs:
            for access in accesses:
                self._inputs.note(access)
            self._inputs.check()

    def ask(self, request: Request, job_id: str = "") -> Reply:
        """A call from work that is no job of this runner's."""
        return self._gateway.call(job_id, request)

    def take_calls(self) -> list[Call]:
        """The model calls behind the results given since this was last asked."""
        return self._gateway.take_used()

    def _advance(self, driven: _RunningPlan) -> None:
        while driven.missing == 0:
            try:
                jobs = next(driven.plan) if driven.results is None else driven.plan.send(driven.results)
            except StopIteration as stop:
                driven.value = stop.value
                return
            driven.results = list(map(self._load, jobs))
            for position, (job, cached) in enumerate(zip(jobs, driven.results, strict=True)):
                self._progress.add(job.LABEL, cached=cached is not None)
                if cached is None:
                    ticket = next(self._tickets)
                    self._awaited[ticket] = (job, driven, position)
                    self._pool.submit(ticket, job)
                    driven.missing += 1

    def report(self, result: object, is_new: bool = True) -> None:
        """Also for work that was no job, so that it shows in the progress."""
        self.on_result(result)
        self._progress.on_result(result, is_new)

    def _load(self, job: Job[Result]) -> Result | None:
        if not isinstance(job, CachedJob) or (result := job.load(self.journal)) is None:
            return None
        self._gateway.mark_used(map(tuple, json.loads(self.journal.get(f"calls {job.journal_key}") or "[]")))
        self.report(result, is_new=False)
        return cast(Result, result)

    def _save(self, job: Job[Result], result: Result) -> None:
        calls = self._gateway.calls_of(job.id)
        if isinstance(job, CachedJob) and (key := job.journal_key) and job.is_final(result):
            entries = {key: job.to_json(result)} | ({f"calls {key}": json.dumps(calls)} if calls else {})
            self.journal.put_all(entries.items())
            self.journal.used.update(entries)
        self.report(result)

    def _handle(self, event: Event) -> None:
        match event:
            case ("done", Worker() as worker, ticket, result):
                self._pool.finished(worker, ticket)
                self._finish(ticket, result)
            case ("crashed", Worker() as worker, ticket, reason):
                self._pool.finished(worker, ticket)
                self._crashed(ticket, reason)
            case ("drain", Worker() as worker, _, _):
                worker.draining = True
            case ("died", Worker() as worker, _, _):
                for ticket, reason in self._pool.on_worker_exit(worker).items():
                    self._crashed(ticket, reason)
            case ("access", _, _, access) if self._inputs:
                self._inputs.note(access)
            case ("stopped", Worker() as worker, ticket, _):
                self._pool.finished(worker, ticket)
            case _:
                if event.worker and event.ticket in event.worker.jobs:
                    self._pool.finished(event.worker, event.ticket)
                self._gateway.stop(EnvrigError(event.payload))

    def _crashed(self, ticket: int, reason: str) -> None:
        job = self._awaited[ticket][0]
        logger.debug("%s %s crashed: %s", type(job).__name__, job.id, reason)
        self._crashes[ticket] += 1
        if self._crashes[ticket] < job.TRIES:
            self._pool.submit(ticket, job)
            return
        try:
            result = job.crashed(reason)
        except EnvrigError as error:
            self._gateway.stop(error)  # which lets the calls in flight reach the journal
        else:
            self._finish(ticket, result)

    def _finish(self, ticket: int, result: object) -> None:
        try:
            if self._inputs:
                self._inputs.check()
        except EnvrigError as error:
            self._gateway.stop(error)
            return
        job, driven, position = self._awaited.pop(ticket)
        self._save(job, result)
        self._progress.finish(job.LABEL)
        self._count_error(job, job.error_in(result))
        assert driven.results is not None
        driven.results[position] = result
        driven.missing -= 1
        self._advance(driven)

    def _count_error(self, job: Job[Any], error: str | None) -> None:
        if error is None:
            self._errors_in_a_row = 0
            return
        logger.debug("episode %s ended in an error: %s", job.id, error)
        # A rerun plays old errors and nothing else, so those would always come in a row.
        self._errors_in_a_row += not self.journal.errors_of(job.id)
        self.journal.count_error(job.id)
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            self._gateway.stop(EnvrigError(f"{MAX_ERRORS_IN_A_ROW} episodes in a row broke. The last: {error}"))
