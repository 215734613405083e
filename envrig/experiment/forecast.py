"""An estimate as a table, and how many tasks the budget allows."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import polars as pl

from envrig.experiment import layout
from envrig.experiment.estimate import HIGH, LOW, Estimator
from envrig.experiment.journal_files import open_journal
from envrig.experiment.pilot import Pilot
from envrig.experiment.setup import Setup
from envrig.experiment.stage_costs import Cost, Units, stage_costs
from envrig.experiment.unfinished import current_store
from envrig.method.stats import MIN_TASKS
from envrig.method.tasks import scored_tasks
from envrig.results.tables import as_text, dollars
from envrig.runner.budget import Spent

_MIN_TO_TRAIN = 5
_UNFORESEEN = 1.25  # the factor for what no pilot shows, such as how an agent plays with a larger bank
_Ends = dict[str, tuple[Cost, Cost]]


@dataclass(frozen=True)
class Forecast:
    """What a run would cost.

    Attributes:
        stages: For each stage and the `total`, a `low` and a `high` end of rollouts, tokens, usd and hours. What is
            not known is null.
        notes: What that assumes, and what fits the budget.
    """

    stages: pl.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        rows = []
        for (stage,), ends in self.stages.group_by("stage", maintain_order=True):
            cells = (
                (f"{rollouts:,.0f}", _shown(tokens and tokens / 1e6), _shown(usd), _shown(hours))
                for rollouts, tokens, usd, hours in ends.select("rollouts", "tokens", "usd", "hours").rows()
            )
            rows.append([stage, *(" to ".join(dict.fromkeys(pair)) for pair in zip(*cells, strict=True))])
        return "\n".join([as_text(["stage", "rollouts", "million tokens", "dollars", "hours"], rows), *self.notes])


def forecast(setup: Setup) -> Forecast:
    params, tasks = setup.params, setup.select_tasks()
    with setup.make_env() as env:
        low, high = map(Estimator(setup, env, tasks).units, (LOW, HIGH))
    finished = latest = Pilot.read(setup, layout.STORE)
    with current_store(with_imports=False) as store:
        latest = latest if store == layout.STORE else Pilot.read(setup, store)
    pilot, paid = finished or latest, latest.paid if latest and latest.is_this_run else Spent()
    training = min(params.env.train_tasks, sum(row.role == "training" for row in tasks))
    splits = Counter(row.split for row in scored_tasks(tasks, params.env)).values()

    @cache
    def ends(train_tasks: int, eval_tasks: int) -> _Ends:
        scored = sum(min(size, eval_tasks) for size in splits)

        def costs(units: Units, cheapest: Cost | None = None) -> dict[str, Cost]:
            work = stage_costs(params, units, train_tasks, scored)
            if cheapest and cheapest.tokens > 0:  # the control gets tokens, which buy more of shorter rollouts
                work["control"] = replace(work["control"], rollouts=work["control"].tokens / cheapest.tokens)
            return work | {"total": sum(work.values(), Cost())}

        if not pilot:
            most = costs(high, low.rollout)
            return {stage: (least, most[stage]) for stage, least in costs(low).items()}
        likeliest, sources = pilot.units(low, high, train_tasks)
        sides = [[costs(source[side]) for source in sources] for side in (0, 1)]
        return {
            stage: (
                _end(cost, [each[stage] for each in sides[0]], -1),
                _end(cost, [each[stage] for each in sides[1]], 1),
            )
            for stage, cost in costs(likeliest).items()
        }

    agent = setup.role("agent")
    at_once = params.agent.concurrency * params.workers if agent.is_unmetered else params.llm.concurrency
    rows = [
        (stage, end, *_figures(pair[side], at_once if agent.model or agent.is_unmetered else params.workers))
        for side, end in enumerate(("low", "high"))
        for stage, pair in ends(training, max(splits)).items()
    ]
    columns = {"stage": str, "end": str} | dict.fromkeys(("rollouts", "tokens", "usd", "hours"), float)
    notes = [
        *_basis(setup, pilot),
        *_on_budget(setup, lambda *sizes: ends(*sizes)["total"], training, max(splits), paid),
    ]
    return Forecast(pl.DataFrame(rows, columns, orient="row").fill_nan(None), notes)


def _end(likeliest: Cost, others: Sequence[Cost], side: int) -> Cost:
    """The sources of error are independent, so the logarithms of their factors add in squares."""

    def moved(of: Callable[[Cost], float]) -> float:
        if not of(likeliest) > 0:
            return of(likeliest)
        factors = [_UNFORESEEN, *(of(each) / of(likeliest) for each in others if of(each) > 0)]
        return of(likeliest) * math.exp(side * math.hypot(*map(math.log, factors)))

    rollouts = likeliest.rollouts + side * math.hypot(*(each.rollouts - likeliest.rollouts for each in others))
    spent = Spent(moved(lambda each: each.tokens), moved(lambda each: each.spent.usd))
    return Cost(max(rollouts, 0), moved(lambda each: each.seconds), spent)


def _figures(cost: Cost, at_once: int) -> tuple[float, ...]:
    return cost.rollouts, cost.tokens, cost.spent.usd, cost.seconds / at_once / 3600


def _shown(value: float | None) -> str:
    return "unknown" if value is None else "-" if not value else "<0.01" if value < 0.01 else f"{value:,.2f}"


def _basis(setup: Setup, pilot: Pilot | None) -> Iterator[str]:
    if pilot:
        size = f"{len(pilot.episodes):,} episodes, with {pilot.training} training tasks"
        yield f"For a run from nothing, as measured in the last run here: {size}."
        if pilot.has_other_code:
            yield "The agent or the environment has changed since, so the range is wider. Run a new pilot."
    elif setup.role("agent").is_unmetered:
        yield (
            "What your agent spends is unknown until a run has measured it. Have it call session.report_tokens, or "
            "take an envrig.Model, and run a pilot: -S env.train_tasks=6 -S env.eval_tasks=6."
        )
    elif setup.models:
        yield (
            "For a run from nothing. No run here has measured this environment and agent, so this assumes no "
            f"discount for caching, and {LOW.seconds_per_call:g} to {HIGH.seconds_per_call:g} s a call. A model that "
            "reasons at length can exceed the upper end. A pilot narrows it: -S env.train_tasks=6 -S env.eval_tasks=6."
        )
    else:
        yield "No role calls a model."
    if unseen := [key for key, role in setup.roles.items() if role.is_unmetered and role.name != "agent"]:
        yield f"If your {' or '.join(unseen)} calls a model by itself, that is not counted."
    if not all(endpoint.price for endpoint in setup.endpoints.values()):
        yield "Set llm.price to see dollars."


def _on_budget(
    setup: Setup, total: Callable[[int, int], tuple[Cost, Cost]], training: int, scored: int, paid: Spent
) -> Iterator[str]:
    budget, spent = setup.budget, _spent_so_far()
    if spent.tokens:
        price = f", for {dollars(spent.usd)}" if spent.usd else ""
        yield f"This folder has paid for {spent.tokens:,.0f} tokens so far{price}, which the budget counts."

    if paid.tokens:
        price = "" if math.isnan(paid.usd) else f" ({dollars(paid.usd)})"
        yield f"{paid.tokens:,.0f} tokens of this are paid for already{price}, and will not be again."

    def fits(side: int, train_tasks: int, eval_tasks: int) -> bool:
        reused = paid * -((train_tasks, eval_tasks) == (training, scored))
        return not budget.overrun(spent + total(train_tasks, eval_tasks)[side].spent + reused)

    if not budget.is_set:
        return
    if math.isnan(total(training, scored)[1].tokens):
        yield "Whether the budget covers it is unknown."
    elif fits(1, training, scored):
        yield "The budget covers the upper end."
    else:
        yield f"The budget does not cover {'the upper' if fits(0, training, scored) else 'even the lower'} end."
        for side, end in ((1, "upper"), (0, "lower")):
            yield f"At the {end} end, {_largest_fit(partial(fits, side), training, scored)}"


def _largest_fit(fits: Callable[[int, int], bool], training: int, scored: int) -> str:
    # Both counts shrink in proportion, but scoring keeps enough tasks for an interval as long as it can.
    floor = min(MIN_TASKS, scored)
    counts = [(1, n) for n in range(1, floor)] + [
        (n, max(floor, scored * n // training)) for n in range(1, training + 1)
    ]
    if not (fitting := bisect_left(counts, True, key=lambda each: not fits(*each))):
        return "the budget fits no run at all. Warning: it would stop before any result."
    fit = counts[fitting - 1]
    line = f"the budget fits env.train_tasks={fit[0]} and env.eval_tasks={fit[1]}."
    if fit[0] < _MIN_TO_TRAIN or fit[1] < MIN_TASKS:
        line += " Warning: so few tasks would leave no result that can be told from noise."
    return line


def _spent_so_far() -> Spent:
    with open_journal() as journal:
        return journal.spending()
