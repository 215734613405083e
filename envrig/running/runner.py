"""The one runner. Workers do the work; this process alone calls the model and writes the journal."""

import itertools
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from envrig.core.interface import Environment
from envrig.core.session import Ask, no_model
from envrig.errors import EnvrigError
from envrig.identity import digest
from envrig.running.jobs import Job, Plan, Result
from envrig.running.journal import Journal
from envrig.running.pool import Event, Pool
from envrig.running.progress import Progress


@dataclass
class _Driven:
    """A plan, and the results of its present batch so far."""

    plan: Plan[Any]
    results: list[Any] | None = None
    missing: int = 0
    value: Any = None


class Runner:
    """Runs jobs in worker processes. Results never depend on `workers` or `lanes`.

    Args:
        make_env: Builds an environment inside a worker, so it must pickle.
        journal: Where finished episodes and model replies are kept and looked up.
        workers: How many processes.
        lanes: How many jobs overlap in each process while they wait for a model.
        model: Answers what jobs ask. It is called on a thread of this process, many times at once.
        progress: Told of each job.
    """

    def __init__(
        self,
        make_env: Callable[[], Environment],
        journal: Journal,
        workers: int = 1,
        lanes: int = 1,
        model: Ask = no_model,
        progress: Progress | None = None,
    ) -> None:
        self._pool = Pool(make_env, workers, lanes)
        self._journal = journal
        self._model = model
        self._progress = progress or Progress("")
        self._tickets = itertools.count()
        self._awaited: dict[int, tuple[Job[Any], _Driven, int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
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
            self._pool.dispatch()
            self._handle(self._pool.events.get())
        return [each.value for each in driven]

    def _advance(self, driven: _Driven) -> None:
        while driven.missing == 0:
            try:
                jobs = next(driven.plan) if driven.results is None else driven.plan.send(driven.results)
            except StopIteration as stop:
                driven.value = stop.value
                return
            driven.results = [job.recall(self._journal) for job in jobs]
            for position, (job, recalled) in enumerate(zip(jobs, driven.results, strict=True)):
                self._progress.add(type(job).__name__, recalled=recalled is not None)
                if recalled is None:
                    ticket = next(self._tickets)
                    self._awaited[ticket] = (job, driven, position)
                    self._pool.submit(ticket, job)
                    driven.missing += 1

    def _handle(self, event: Event) -> None:
        match event.kind:
            case "done":
                self._pool.finished(event.worker, event.ticket)
                self._settle(event.ticket, event.payload)
            case "died":
                for ticket, reason in self._pool.bury(event.worker).items():
                    self._settle(ticket, self._awaited[ticket][0].crashed(reason))
            case "ask":
                self._ask(event)
            case "answered":
                key, reply = event.payload
                if not isinstance(reply, Exception):
                    self._journal.put(key, json.dumps(reply))
                event.worker.send(("reply", event.ticket, reply))
            case _:
                raise EnvrigError(event.payload)

    def _settle(self, ticket: int, result: object) -> None:
        job, driven, position = self._awaited.pop(ticket)
        job.remember(self._journal, result)
        self._progress.finish(type(job).__name__)
        assert driven.results is not None
        driven.results[position] = result
        driven.missing -= 1
        self._advance(driven)

    def _ask(self, event: Event) -> None:
        index, request = event.payload
        key = digest("call", self._awaited[event.ticket][0].id, index, request)
        if (kept := self._journal.get(key)) is not None:
            event.worker.send(("reply", event.ticket, json.loads(kept)))
            return

        def call() -> None:
            reply: dict[str, Any] | Exception
            try:
                reply = self._model(request)
            except Exception as error:
                reply = EnvrigError(f"the model call failed: {error}")
            self._pool.events.put(Event("answered", event.worker, event.ticket, (key, reply)))

        threading.Thread(target=call, daemon=True).start()
