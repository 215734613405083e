"""The page's first screen, in plain words."""

from typing import NamedTuple

from duckdb import DuckDBPyConnection

from envrig.core.calls import OWN_MODEL
from envrig.method.stats import MIN_TASKS
from envrig.params.arms import CONTROL, RESHAPED
from envrig.results.store.results import stored_params
from envrig.results.summary import Figures, Grid, replicates, total_cost

_AGENTS = {"offline": "the offline agent, which is no language model", "llm": "the built-in agent"}
_PLAYED = f"""SELECT count(*), (
    SELECT string_agg(DISTINCT model, ', ' ORDER BY model) FROM llm_calls
    WHERE role = 'agent' AND round NOTNULL AND model <> '{OWN_MODEL}'
) FROM episodes WHERE round NOTNULL"""


class Lead(NamedTuple):
    """What a page of evaluations opens with: sentences, of which the first is the headline, and a table."""

    lines: list[str]
    grid: Grid


def verdict(figures: Figures, split: str) -> tuple[str, str]:
    """Whether the wrappers helped, and how sure that is."""
    if not (lead := figures.get((split, RESHAPED, CONTROL, "success"))):
        return "", ""
    points, seeds = abs(100 * lead.value), replicates(figures)
    than = f"{points:.1f} points {'less' if lead.value < 0 else 'more'} than" if round(points, 1) else "as much as"
    found = f"Skills from the wrapped tasks win {than} the control's, from the original tasks at the same cost."
    if lead.low is None or lead.high is None:
        return f"On {split}, there are too few tasks to tell.", f"{found} An interval takes {MIN_TASKS} tasks."
    answer = "no gain from the wrappers shows" if lead.within_noise else "the wrappers helped"
    answer = "the wrappers did harm" if lead.high < 0 else answer
    over = f"{seeds} seeds and {lead.tasks} tasks" if seeds > 1 else f"{lead.tasks} tasks, for this one seed"
    interval = f"The 95% interval is {100 * lead.low:+.1f} to {100 * lead.high:+.1f}, over {over}."
    return f"On {split}, {answer}.", f"{found} {interval}"


def subject(store: DuckDBPyConnection, rounds: dict[int, Figures]) -> dict[str, str]:
    """Who played what, and at what cost. What the store does not say is left out."""
    params = stored_params(store)
    [(episodes, models)] = store.execute(_PLAYED).fetchall()
    kind, env = params.get("agent", {}).get("kind"), params.get("env") or {}
    tokens = total_cost(rounds.values()) or ["No tokens were recorded."] * bool(rounds)
    about = {
        "agent": ", on ".join(filter(None, (_AGENTS.get(kind, kind), models))),
        "environment": ", with ".join(filter(None, (env.get("bridge"), env.get("data")))),
        "cost": " ".join([f"{episodes:,} episodes.", *tokens]) if kind else "",
    }
    return {name: text for name, text in about.items() if text}
