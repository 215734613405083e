"""Print an estimate, and how many tasks the budget allows."""

from collections import Counter
from collections.abc import Callable

from envrig.experiment import layout
from envrig.experiment.estimate import HIGH, LOW, Case, Estimator, Work
from envrig.experiment.journal_files import open_journal
from envrig.experiment.setup import Setup
from envrig.method.stats import MIN_TASKS
from envrig.method.tasks import scored_tasks
from envrig.results.tables import plain_table, wide_console
from envrig.runner.budget import Spent

_MIN_TO_TRAIN = 5


def print_forecast(setup: Setup) -> None:
    params, budget = setup.params, setup.budget
    tasks = setup.select_tasks()
    with setup.make_env() as env:
        estimator = Estimator(params, setup.roles, env, tasks)
    training = min(params.env.train_tasks, sum(row.role == "training" for row in tasks))
    splits = Counter(row.split for row in scored_tasks(tasks, params.env)).values()

    def stages(case: Case, train_tasks: int, eval_tasks: int) -> dict[str, Work]:
        work = estimator.stages(case, train_tasks, sum(min(size, eval_tasks) for size in splits))
        return work | {"total": sum(work.values(), Work())}

    low, high = (stages(case, training, max(splits)) for case in (LOW, HIGH))
    priced = all(setup.tariffs[role].price for role in setup.models)
    columns: dict[str, Callable[[Work, Case], str]] = {
        "rollouts": lambda work, _: f"{work.rollouts:,.0f}",
        "million tokens": lambda work, _: f"{work.tokens / 1e6:,.2f}",
        "dollars": lambda work, _: f"{work.spent.usd:,.2f}" if priced else "?",
        "hours": lambda work, case: f"{work.calls * case.seconds_per_call / params.llm.concurrency / 3600:,.2f}",
    }
    table = plain_table("stage", *columns)
    for stage in low:
        ranges = (dict.fromkeys([show(low[stage], LOW), show(high[stage], HIGH)]) for show in columns.values())
        table.add_row(stage, *map(" to ".join, ranges))
    console = wide_console()
    console.print(table)
    console.print(
        f"\nFor a run from nothing, with no discount for caching, and {LOW.seconds_per_call:g} to "
        f"{HIGH.seconds_per_call:g} s a call. A model that reasons at length can exceed the upper end."
    )
    if not priced:
        console.print("Set llm.price to see dollars.")
    spent = _spent_so_far()
    if spent.tokens:
        dollars = f", for ${spent.usd:,.2f}" if spent.usd else ""
        console.print(f"This folder has paid for {spent.tokens:,.0f} tokens so far{dollars}, which the budget counts.")
    if not budget.is_set:
        return
    if not budget.overrun(spent + high["total"].spent):
        console.print("The budget covers the upper end.")
        return

    for case, name in ((HIGH, "At the upper end"), (LOW, "At the lower end")):
        # Both counts shrink in proportion, but scoring keeps enough tasks for an interval as long as it can.
        floor = min(MIN_TASKS, max(splits))
        counts = [(n, max(floor, max(splits) * n // training)) for n in range(training, 0, -1)]
        counts += [(1, n) for n in range(floor - 1, 0, -1)]
        fit = next((each for each in counts if not budget.overrun(spent + stages(case, *each)["total"].spent)), None)
        line = f"{name}, the budget fits env.train_tasks={fit[0]} and env.eval_tasks={fit[1]}." if fit else ""
        if fit is None:
            line = f"{name}, the budget fits no run at all. Warning: it would stop before any result."
        elif fit[0] < _MIN_TO_TRAIN or fit[1] < MIN_TASKS:
            line += " Warning: so few tasks would leave no result that can be told from noise."
        console.print(line)


def _spent_so_far() -> Spent:
    if not layout.journal_path().exists():
        return Spent()
    with open_journal() as journal:
        return journal.spending()
