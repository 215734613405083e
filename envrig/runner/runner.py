"""The one runner. Workers do the work; this process alone calls the model and writes the journal."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from envrig.core import Environment
from envrig.core.calls import Call
from envrig.runner.file_audit import Access, reading_as, watching
from envrig.runner.gateway import ModelAccess, ModelGateway
from envrig.runner.inputs import Inputs
from envrig.runner.jobs import Job, Plan, Result
from envrig.runner.journal import Journal
from envrig.runner.pool import Event, Pool, Worker
from envrig.runner.process import Executor, LocalExecutor
from envrig.runner.progress import Progress
from envrig.runner.worker import WorkerSetup
from envrig.utils.errors import EnvrigError

MAX_FAULTS_IN_A_ROW = 20


@dataclass
class _Driven:
    """A plan, and the results of its present batch so far."""

    plan: Plan[Any]
    results: list[Any] | None = None
    missing: int = 0
    value: Any = None


class Runner:
    """Runs jobs in worker processes. Results never depend on `workers`, `lanes` or `executor`.

    Args:
        make_env: Builds an environment inside a worker, so it must pickle.
        journal: Where finished episodes and model replies are kept and looked up.
        workers: How many processes.
        lanes: How many jobs overlap in each process while they wait for a model.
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
        threads_per_worker: int = 1,
        model: ModelAccess | None = None,
        progress: Progress | None = None,
        timeout: float = 600,
        make_others: Mapping[str, Callable[[], Environment]] | None = None,
        executor: Executor | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        self.on_result: Callable[[object], None] = lambda result: None
        self._inputs, self._local = inputs, inputs.local if inputs else None
        setup = WorkerSetup(make_env, threads_per_worker, timeout, make_others or {}, self._local)
        self._pool = Pool(executor or LocalExecutor(), setup, workers)
        self.journal = journal
        self._gateway = ModelGateway(
            journal, model or ModelAccess(), lambda finish: self._pool.events.put(Event("called", payload=finish))
        )
        self._faults_in_a_row = 0
        self._progress = progress or Progress("")
        self._tickets = itertools.count()
        self._awaited: dict[int, tuple[Job[Any], _Driven, int]] = {}
        self._asking: set[int] = set()
        self._crashes: Counter[int] = Counter()  # by ticket

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._gateway.close()
        self._pool.close()

    def run(self, jobs: Sequence[Job[Result]]) -> list[Result]:
        """The jobs' results, in their order."""

        def plan() -> Plan[list[Result]]:
            return (yield jobs)

        return self.drive([plan()])[0]

    def drive(self, plans: Sequence[Plan[Result]]) -> list[Result]:
        """Advance all plans side by side, so that a slow one holds up no other, and return what each returns."""
        driven = [_Driven(plan) for plan in plans]
        for each in driven:
            self._advance(each)
        while self._awaited:
            if (overrun := self._gateway.overrun) and any(job.is_unmetered for job in self._pool.waiting()):
                self._gateway.stop(EnvrigError(overrun))
            if not self._gateway.stopped:
                self._pool.dispatch()
            elif not self._is_paying():
                raise self._gateway.stopped
            self._handle(self._pool.events.get())
        return [each.value for each in driven]

    def run_here(self, role: str, work: Callable[[], Result]) -> Result:
        """A role's code in this process, with what it reads noted as in a worker."""
        accesses: list[Access] = []
        with watching(self._local, accesses.append), reading_as(role):
            result = work()
        if self._inputs:
            for access in accesses:
                self._inputs.note(access)
            self._inputs.check()
        return result

    def take_calls(self) -> list[Call]:
        """The model calls behind the results given since this was last asked."""
        return self._gateway.take_used()

    def _is_paying(self) -> bool:
        """Whether something that is being paid for has yet to reach the journal."""
        own = (job for ticket, job in self._pool.running() if job.is_unmetered and ticket not in self._asking)
        return bool(self._gateway.in_flight or next(own, None))

    def _advance(self, driven: _Driven) -> None:
        while driven.missing == 0:
            try:
                jobs = next(driven.plan) if driven.results is None else driven.plan.send(driven.results)
            except StopIteration as stop:
                driven.value = stop.value
                return
            driven.results = [job.recall(self.journal) for job in jobs]
            for position, (job, recalled) in enumerate(zip(jobs, driven.results, strict=True)):
                self._progress.add(type(job).__name__, recalled=recalled is not None)
                if recalled is None:
                    ticket = next(self._tickets)
                    self._awaited[ticket] = (job, driven, position)
                    self._pool.submit(ticket, job)
                    driven.missing += 1
                else:
                    self.on_result(recalled)
                    for key in job.calls_behind(recalled):
                        self._gateway.recall(key, job.ROLE)

    def _handle(self, event: Event) -> None:
        match event:
            case ("done", Worker() as worker, ticket, result):
                self._pool.finished(worker, ticket)
                self._settle(ticket, result)
            case ("broke", Worker() as worker, ticket, reason):
                self._pool.finished(worker, ticket)
                self._crashed(ticket, reason)
            case ("spent", Worker() as worker, _, _):
                worker.retiring = True
            case ("died", Worker() as worker, _, _):
                for ticket, reason in self._pool.on_worker_exit(worker).items():
                    self._crashed(ticket, reason)
            case ("ask", Worker() as worker, ticket, (index, request)):
                self._asking.add(ticket)
                self._gateway.ask(self._awaited[ticket][0].id, index, request, partial(self._reply, worker, ticket))
            case ("access", _, _, access) if self._inputs:
                self._inputs.note(access)
            case ("called", _, _, finish):
                finish()
            case _:
                if event.worker and event.ticket in event.worker.jobs:
                    self._pool.finished(event.worker, event.ticket)
                self._gateway.stop(EnvrigError(event.payload))

    def _reply(self, worker: Worker, ticket: int, reply: object) -> None:
        self._asking.discard(ticket)
        worker.send(("reply", ticket, reply))

    def _crashed(self, ticket: int, reason: str) -> None:
        job = self._awaited[ticket][0]
        self._crashes[ticket] += 1
        if self._crashes[ticket] < job.TRIES:
            self._pool.submit(ticket, job)
            return
        try:
            result = job.crashed(reason)
        except EnvrigError as error:
            self._gateway.stop(error)  # which lets the calls in flight reach the journal
        else:
            self._settle(ticket, result)

    def _settle(self, ticket: int, result: object) -> None:
        try:
            if self._inputs:
                self._inputs.check()
        except EnvrigError as error:
            self._gateway.stop(error)
            return
        job, driven, position = self._awaited.pop(ticket)
        job.save(self.journal, result)
        self.on_result(result)
        self._progress.finish(type(job).__name__)
        self._count_faults(job, job.fault_in(result))
        assert driven.results is not None
        driven.results[position] = result
        driven.missing -= 1
        self._advance(driven)

    def _count_faults(self, job: Job[Any], fault: str | None) -> None:
        if fault is None:
            self._faults_in_a_row = 0
            return
        # A rerun plays old errors and nothing else, so those would always come in a row.
        self._faults_in_a_row += not self.journal.faults_of(job.id)
        self.journal.note_fault(job.id)
        if self._faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
            self._gateway.stop(EnvrigError(f"{MAX_FAULTS_IN_A_ROW} episodes in a row broke. The last: {fault}"))
