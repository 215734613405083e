"""An estimate as a table, and how many tasks the budget allows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from envrig.experiment import layout
from envrig.experiment.estimate import HIGH, LOW, Assumptions, Cost, Estimator
from envrig.experiment.journal_files import open_journal
from envrig.experiment.setup import Setup
from envrig.method.stats import MIN_TASKS
from envrig.method.tasks import scored_tasks
from envrig.results.tables import plain_table, wide_console
from envrig.runner.budget import Spent

_MIN_TO_TRAIN = 5


@dataclass(frozen=True)
class Forecast:
    """What a run would cost.

    Attributes:
        stages: For each stage and the `total`, a `low` and a `high` end of rollouts, tokens, usd and hours.
        notes: What that assumes, and what fits the budget.
    """

    stages: pl.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        table = plain_table("stage", "rollouts", "million tokens", "dollars", "hours")
        for (stage,), ends in self.stages.group_by("stage", maintain_order=True):
            cells = (
                (f"{rollouts:,.0f}", f"{tokens / 1e6:,.2f}", "?" if usd is None else f"{usd:,.2f}", f"{hours:,.2f}")
                for rollouts, tokens, usd, hours in ends.select("rollouts", "tokens", "usd", "hours").rows()
            )
            table.add_row(stage, *(" to ".join(dict.fromkeys(pair)) for pair in zip(*cells, strict=True)))
        with (console := wide_console()).capture() as shown:
            console.print(table)
        return "\n".join([shown.get(), *self.notes])


def forecast(setup: Setup) -> Forecast:
    params, budget = setup.params, setup.budget
    tasks = setup.select_tasks()
    with setup.make_env() as env:
        estimator = Estimator(setup, env, tasks)
    training = min(params.env.train_tasks, sum(row.role == "training" for row in tasks))
    splits = Counter(row.split for row in scored_tasks(tasks, params.env)).values()

    def stages(case: Assumptions, train_tasks: int, eval_tasks: int) -> dict[str, Cost]:
        work = estimator.stages(case, train_tasks, sum(min(size, eval_tasks) for size in splits))
        return work | {"total": sum(work.values(), Cost())}

    priced, spent = all(setup.endpoints[role].price for role in setup.models), _spent_so_far()
    rows = []
    for end, case in (("low", LOW), ("high", HIGH)):
        for stage, work in stages(case, training, max(splits)).items():
            hours = work.calls * case.seconds_per_call / params.llm.concurrency / 3600
            rows.append((stage, end, work.rollouts, work.tokens, work.spent.usd if priced else None, hours))
    columns = {"stage": str, "end": str} | dict.fromkeys(("rollouts", "tokens", "usd", "hours"), float)
    notes = [
        f"For a run from nothing, with no discount for caching, and {LOW.seconds_per_call:g} to "
        f"{HIGH.seconds_per_call:g} s a call. A model that reasons at length can exceed the upper end."
    ]
    if not priced:
        notes.append("Set llm.price to see dollars.")
    if spent.tokens:
        dollars = f", for ${spent.usd:,.2f}" if spent.usd else ""
        notes.append(f"This folder has paid for {spent.tokens:,.0f} tokens so far{dollars}, which the budget counts.")

    def fits(case: Assumptions, train_tasks: int, eval_tasks: int) -> bool:
        return not budget.overrun(spent + stages(case, train_tasks, eval_tasks)["total"].spent)

    if budget.is_set and fits(HIGH, training, max(splits)):
        notes.append("The budget covers the upper end.")
    elif budget.is_set:
        for case, end in ((HIGH, "upper"), (LOW, "lower")):
            notes.append(f"At the {end} end, {_largest_fit(partial(fits, case), training, max(splits))}")
    return Forecast(pl.DataFrame(rows, columns, orient="row"), notes)


def _largest_fit(fits: Callable[[int, int], bool], training: int, scored: int) -> str:
    # Both counts shrink in proportion, but scoring keeps enough tasks for an interval as long as it can.
    floor = min(MIN_TASKS, scored)
    counts = [(n, max(floor, scored * n // training)) for n in range(training, 0, -1)]
    counts += [(1, n) for n in range(floor - 1, 0, -1)]
    if not (fit := next((each for each in counts if fits(*each)), None)):
        return "the budget fits no run at all. Warning: it would stop before any result."
    line = f"the budget fits env.train_tasks={fit[0]} and env.eval_tasks={fit[1]}."
    if fit[0] < _MIN_TO_TRAIN or fit[1] < MIN_TASKS:
        line += " Warning: so few tasks would leave no result that can be told from noise."
    return line


def _spent_so_far() -> Spent:
    if not layout.journal_path().exists():
        return Spent()
    with open_journal() as journal:
        return journal.spending()
