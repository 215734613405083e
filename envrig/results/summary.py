"""The results as tables and sentences, for the terminal and the page alike. Every figure comes from `results`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from envrig.method.stats import MIN_TASKS, Estimate, least_margin
from envrig.params.arms import CONTROL, NO_SKILLS, RESHAPED, Arm
from envrig.results.store.query import has_table, open_store
from envrig.results.store.results import is_scripted, stored_arms
from envrig.results.tables import dollars, plain_table, wide_console

NO_GAIN = "The scripted endpoint answered in this run. That tests the plumbing, and measures no gain."
NOISE = "~ marks a difference that is within noise."
_OF_THIS_RUN = (
    "Intervals cover the choice of scored tasks, and speak only of the very banks or policies of this run. Other "
    "training tasks can give far better or worse ones, so a claim about the method takes several independent seeds, "
    "such as -S 'seeds=[0,1,2,3,4]'."
)
_CEILING = 0.97
_ROUNDS_SHOWN = 6
_MANY_SEEDS = 10
_COMPARED_WITH = {CONTROL: "the equal-cost control", NO_SKILLS: "no skills"}
_GENERATED_TASKS = "{} plays new tasks from the bridge's own generator. It stands in for GenEnv and SWE-smith."
_SAMPLES = """SELECT count(*), count(DISTINCT sample) FROM (
    SELECT list(DISTINCT task_id ORDER BY task_id) AS sample FROM episodes WHERE stage = 'baseline' GROUP BY seed
)"""


class Figure(NamedTuple):
    value: float
    low: float | None
    high: float | None
    tasks: int
    within_noise: bool


class Grid(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


class Figures(dict[tuple[str | None, str | None, str | None, str], Figure]):
    """One round's figures by split, arm, versus and metric. `arms` has the run's arms by name."""

    def __init__(self, arms: Mapping[str, Arm]) -> None:
        self.arms = arms


def read_figures(store_path: Path) -> Figures:
    """Those of the last round."""
    with open_store(store_path) as store:
        return last_round(figures_by_round(store))


def figures_by_round(store: DuckDBPyConnection) -> dict[int, Figures]:
    query = "SELECT round, split, arm, versus, metric, value, low, high, tasks, within_noise FROM results ORDER BY ALL"
    arms = stored_arms(store)
    rounds: dict[int, Figures] = {}
    for number, split, arm, versus, metric, *values in store.execute(query).fetchall():
        figures = rounds.setdefault(number, Figures(arms))
        figures[split, arm, versus, metric] = Figure(*values)
        if arm and not split:  # an arm that is scored with this arm's skills has spent as much
            for borrower in (each.name for each in arms.values() if each.skills_from == arm):
                figures[None, borrower, versus, metric] = Figure(*values)
    return rounds


def last_round(rounds: dict[int, Figures]) -> Figures:
    return rounds[max(rounds)] if rounds else Figures({})


def print_summary(store_path: Path) -> None:
    with open_store(store_path) as store:
        rounds, scripted, lines = figures_by_round(store), is_scripted(store), caveats(store)
    figures, console = last_round(rounds), wide_console()
    grids = [rounds_grid(rounds)] if len(rounds) > 1 else []
    grids += [arms_grid(figures), *([] if scripted else [differences_grid(figures)]), spending_grid(figures)]
    for grid in grids:
        table = plain_table(*grid.headers)
        for row in grid.rows:
            table.add_row(*row)
        console.print()
        console.print(table)
    console.print()
    found = [f"{split}: {line}" for split in splits_in(figures) for line in conclusions(figures, split)]
    found = [NOISE, *found, scope(replicates(figures))]
    for line in total_cost(rounds.values()) + lines + ([NO_GAIN] if scripted else found + warnings(figures)):
        console.print(line)


def replicates(figures: Figures) -> int:
    seeds = figures.get((None, None, None, "seeds"))
    return int(seeds.value) if seeds else 1


def scope(seeds: int) -> str:
    """What the intervals allow one to say."""
    if seeds == 1:
        return _OF_THIS_RUN
    least = f"So few seeds can show no gain under {least_margin(seeds) * 100:.0f} points. " * (seeds < _MANY_SEEDS)
    return f"Intervals cover both the {seeds} seeds and the choice of scored tasks. {least}".strip()


def splits_in(figures: Figures) -> list[str]:
    return sorted({split for split, *_ in figures if split})


def arms_in(figures: Figures) -> list[str]:
    """Those that have figures: in the order of the run, and then any that it does not name."""
    found = {arm for _, arm, *_ in figures if arm}
    return [arm for arm in figures.arms if arm in found] + sorted(found.difference(figures.arms))


def scored_arms(figures: Figures) -> list[tuple[str, str]]:
    pairs = [(split, arm) for split in splits_in(figures) for arm in arms_in(figures)]
    return [(split, arm) for split, arm in pairs if (split, arm, None, "errors") in figures]


def success_rates(figures: Figures, split: str) -> dict[str, Figure]:
    return {arm: rate for arm in arms_in(figures) if (rate := figures.get((split, arm, None, "success")))}


def arms_grid(figures: Figures) -> Grid:
    rows = []
    for split, arm in scored_arms(figures):
        success, steps = figures.get((split, arm, None, "success")), figures.get((split, arm, None, "steps"))
        errors = f"{figures[split, arm, None, 'errors'].value:.0f}"
        if overall := figures.get((split, arm, None, "success_of_all_attempts")):
            errors += f" ({overall.value:.1%} of all won)"
        tasks = str(success.tasks if success else 0)
        rows.append([split, arm, tasks, shown(success, 100), f"{steps.value:.1f}" if steps else "-", errors])
    return Grid(["split", "arm", "tasks", "success % [95%]", "steps", "errors"], rows)


def rounds_grid(rounds: dict[int, Figures]) -> Grid:
    latest = sorted(rounds)[-_ROUNDS_SHOWN:]
    rows = []
    for split, arm in scored_arms(last_round(rounds)):
        rates = (rounds[number].get((split, arm, None, "success")) for number in latest)
        rows.append([split, arm, *(f"{rate.value:.1%}" if rate else "-" for rate in rates)])
        if (key := (split, arm, CONTROL, "success")) in last_round(rounds):
            rows.append([split, f"{arm} - {CONTROL}", *(shown(rounds[n].get(key), 100, "+") for n in latest)])
    return Grid(["split", "arm", *(f"round {number}" for number in latest)], rows)


def differences_grid(figures: Figures) -> Grid:
    rows = []
    for split, arm, versus in [key[:3] for key in figures if key[2] and key[3] == "success"]:
        pair = [(figures[split, arm, versus, metric], scale) for metric, scale in (("success", 100), ("steps", 1))]
        cells = [shown(figure, scale, "+") + (" ~" if figure.within_noise else "") for figure, scale in pair]
        rows.append([str(split), f"{arm} - {versus}", *cells])
    return Grid(["split", "paired difference", "success, points [95%]", "steps [95%]"], rows)


def spending_grid(figures: Figures) -> Grid:
    known = {metric for split, arm, _, metric in figures if arm and not split}
    metrics = [each for each in ("rollouts", "tokens", "replays", "skills") if each in known]
    rows = []
    for arm in (arm for arm in arms_in(figures) if (None, arm, None, "skills") in figures):
        cells = (figures.get((None, arm, None, metric)) for metric in (*metrics, "errors"))
        rows.append([arm, *(f"{cell.value if cell else 0:,.0f}" for cell in cells)])
    return Grid(["per seed", *metrics, "errors in training"], rows)


def caveats(store: DuckDBPyConnection) -> list[str]:
    [(kind, tokens, errors, late, broken, unmined)] = store.execute(
        """SELECT (SELECT params->>'$.agent.kind' FROM runs), sum(tokens), count(error), count(late_error),
        (SELECT count(broken) FROM tasks), (SELECT sum(faults) FROM mining) FROM episodes WHERE round NOTNULL"""
    ).fetchall()
    [(proposed, accepted, skills)] = store.execute(
        """SELECT count(ruling), count_if(status = 'accepted'), (SELECT count(seed) FROM skills)
        FROM wrappers WHERE seed NOTNULL"""
    ).fetchall()
    lines = [f"Of {proposed} wrappers that were judged, {accepted or 0} were accepted."]
    said = "SELECT DISTINCT details->>'caveat' AS caveat FROM episodes WHERE round NOTNULL AND caveat NOTNULL"
    lines += sorted(caveat for (caveat,) in store.execute(said).fetchall())
    [(seeds, samples)] = store.execute(_SAMPLES).fetchall()
    if seeds > samples == 1:
        lines.append(
            "All seeds trained on the same tasks, so the results hold for those alone. "
            "For a sample each, lower env.train_tasks or env.dev_tasks."
        )
    lines += [_GENERATED_TASKS.format(arm.name) for arm in stored_arms(store).values() if arm.episodes == "generated"]
    if store.execute("SELECT 1 FROM runs WHERE len(json_keys(params, 'start_banks')) > 0").fetchall():
        lines.append("The control paid as much, but only reshaped started a round from a chosen bank.")
    [(wanted, played)] = store.execute(
        "SELECT any_value(params->>'rounds')::INT, (SELECT max(round) FROM mining) FROM runs"
    ).fetchall()
    if played and wanted and played < wanted:
        lines.append(f"The run stopped after round {played} of {wanted}, which won no new task and no more rollouts.")
    has_dropped = has_table(store, "dropped_skills")
    if has_dropped and (dropped := store.execute("SELECT count(*) FROM dropped_skills").fetchall()[0][0]):
        lines.append(
            f'{dropped} skills were merged or dropped. See: envrig sql "SELECT title, reason FROM dropped_skills"'
        )
    if not skills:
        lines.append(
            "No skill was mined, so no arm had any. A miner needs wins on training tasks, and the offline miner needs "
            "listed actions too."
        )
    if kind not in ("offline", "llm") and not tokens:
        lines.append("The agent reported no tokens, so the control matches the wrappers in rollouts.")
    if errors:
        lines.append(
            f'{errors} episodes broke. See: envrig sql "SELECT task_id, error FROM episodes WHERE error NOTNULL"'
        )
    if late:
        lines.append(
            f"The agent crashed after the end of {late} episodes, perhaps with tokens unreported. See late_error."
        )
    if broken:
        lines.append(f'{broken} broken tasks were left out. See: envrig sql "FROM tasks WHERE broken NOTNULL"')
    if unmined:
        lines.append(f"The environment broke while {unmined} tasks were mined, which weakens a bank. Run again.")
    return lines


def total_cost(rounds: Iterable[Figures]) -> list[str]:
    paid = [figures for figures in rounds if (None, None, None, "tokens") in figures]
    tokens = sum(figures[None, None, None, "tokens"].value for figures in paid)
    costs = [cost.value for figures in paid if (cost := figures.get((None, None, None, "cost")))]
    price = f", for {dollars(sum(costs))}" if len(costs) == len(paid) else ", at an unknown price"
    return [f"All stages together used {tokens:,.0f} tokens{price}."] if paid else []


def headline(figures: Figures, split: str) -> str:
    """The rates alone. What they allow one to say is in `conclusions`."""
    if not (rates := success_rates(figures, split)):
        return f"No episode on {split} was graded."
    main = [arm for arm in (RESHAPED, CONTROL, NO_SKILLS) if arm in rates] or list(rates)
    *first, last = (f"{rates[arm].value:.1%} with {_arm_in_words(figures, arm)}" for arm in main)
    return f"On {split}, the agent wins {', '.join(first)}{' and ' if first else ''}{last}."


def _arm_in_words(figures: Figures, name: str) -> str:
    if name in _COMPARED_WITH:
        return _COMPARED_WITH[name]
    return f"{name} skills" if _differs_by_skills(figures, name) else f"the arm {name}"


def _differs_by_skills(figures: Figures, name: str) -> bool:
    """Whether its skills are all that sets an arm apart from the one without any."""
    arm = figures.arms.get(name)
    return arm is None or (arm.bank is not None and arm.agent is None)


def conclusions(figures: Figures, split: str) -> list[str]:
    lines = [
        f"against {name}, {in_words(figure, replicates(figures))}."
        for versus, name in _COMPARED_WITH.items()
        if (figure := figures.get((split, RESHAPED, versus, "success")))
    ]
    if (control := figures.get((split, CONTROL, None, "success"))) and control.value >= _CEILING:
        lines.append("the control is at the ceiling. Try fewer training tasks, or harder ones.")
    for name in (arm.name for arm in figures.arms.values() if arm.agent):
        if figure := figures.get((split, name, NO_SKILLS, "success")):
            said = in_words(figure, replicates(figures), name)
            lines.append(f"the difference between {name} and {NO_SKILLS} compares two agents: {said}.")
    return lines


def warnings(figures: Figures) -> list[str]:
    return [
        f"Warning: on {where}, the {arm} skills do worse than none. Read them before trusting a gain."
        for (where, arm, *compared), figure in figures.items()
        if compared == [NO_SKILLS, "success"] and figure.value < 0 and not figure.within_noise
        if arm and _differs_by_skills(figures, arm)
    ]


def in_words(difference: Figure | Estimate, seeds: int, arm: str = RESHAPED) -> str:
    """A difference in success between `arm` and another."""
    if difference.low is None:
        return f"fewer than {MIN_TASKS} tasks are too few to tell"
    if difference.within_noise:
        return "the difference in success is within noise"
    lead = f"{abs(difference.value) * 100:.1f} points {'more' if difference.value > 0 else 'less'}"
    return f"{arm} wins {lead}, over {seeds} seeds" if seeds > 1 else f"{arm} wins {lead} in this run"


def lead_of_training(split: str, difference: Estimate, seeds: int) -> str:
    return f"{split}: {RESHAPED} - {CONTROL} is {shown(difference, 100, '+')}: {in_words(difference, seeds)}."


def shown(figure: Figure | Estimate | None, scale: int, sign: str = "") -> str:
    def number(value: Any) -> str:
        return f"{value * scale:{sign}.1f}"

    if figure is None:
        return "-"
    return number(figure.value) + ("" if figure.low is None else f" [{number(figure.low)}, {number(figure.high)}]")
