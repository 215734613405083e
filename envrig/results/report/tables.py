"""The page's tables that the terminal does not have. Counts are over the whole store, never over the sample."""

from collections import defaultdict

from duckdb import DuckDBPyConnection

from envrig.results.store.query import Row, fetch_rows
from envrig.results.summary import Figures, Grid, last_round, scored_arms, shown
from envrig.results.tables import dollars

_MAX_NAMES = 12
_BEHAVIOUR = {
    "valid_actions": ("valid actions %", 100),
    "recovery": ("recovery %", 100),
    "gave_up": ("gave up %", 100),
    "steps": ("steps", 1),
    "episode_tokens": ("tokens", 1),
}

_TOTALS = """SELECT (SELECT count(*) FROM episodes) AS episodes, (SELECT count(*) FROM skills) AS skills,
    (SELECT count(*) FROM clusters) AS clusters, count(*) AS wrappers,
    count(*) FILTER (ruling = 'cheating') AS cheating, count(*) FILTER (review = 'approved') AS approved,
    count(*) FILTER (review = 'rejected') AS rejected,
    (SELECT list((status, n) ORDER BY status) FROM (SELECT status, count(*) n FROM wrappers GROUP BY ALL)) AS statuses
FROM wrappers"""

_LOGS = """SELECT count(*) AS episodes, count_if(outcome = 'success') AS wins, count_if(outcome = 'failure') AS losses,
    count_if(outcome = 'error') AS errors, count_if(outcome = 'unknown') AS unknown
FROM episodes WHERE stage = 'import'"""

# A stage's calls are its whole cost: they include the designer's and the miner's.
_STAGES = """
WITH played AS (
    SELECT stage, count(*) AS episodes, count_if(outcome = 'success') AS wins, count_if(outcome = 'error') AS errors,
        sum(steps) AS steps, sum(tokens) AS tokens, sum(cost::DECIMAL(18, 9)) AS cost
    FROM episodes GROUP BY ALL
), called AS (
    SELECT stage, count(*) AS calls, sum(tokens) AS tokens,
        if(count(cost) = count(*), sum(cost::DECIMAL(18, 9)), NULL) AS cost
    FROM llm_calls GROUP BY ALL
)
SELECT stage, episodes, wins, errors, steps, calls, coalesce(called.tokens, played.tokens),
    if(calls, called.cost, played.cost)
FROM played FULL JOIN called USING (stage)
ORDER BY list_position(['baseline', 'cluster', 'generate', 'validate', 'control', 'mine', 'evaluate'], stage), stage
"""


def page_tables(store: DuckDBPyConnection, rounds: dict[int, Figures]) -> dict[str, Row | Grid]:
    """By the names that the templates use."""
    return {
        "totals": fetch_rows(store, _TOTALS)[0],
        "logs": fetch_rows(store, _LOGS)[0],
        "stages": _stages_grid(store),
        "behaviour": _behaviour_grid(last_round(rounds)),
        "cluster_sizes": _cluster_sizes_grid(store, list(rounds)),
    }


def _stages_grid(store: DuckDBPyConnection) -> Grid:
    found = [
        [stage, *(f"{count:,}" if count else "-" for count in counts), "-" if cost is None else dollars(float(cost))]
        for stage, *counts, cost in store.execute(_STAGES).fetchall()
    ]
    headers = ["stage", "episodes", "won", "errors", "steps", "model calls", "tokens", "cost"]
    used = [at for at in range(len(headers)) if any(row[at] != "-" for row in found)]
    return Grid([headers[at] for at in used], [[row[at] for at in used] for row in found])


def _behaviour_grid(figures: Figures) -> Grid:
    found = []
    for split, arm in scored_arms(figures):
        cells = [shown(figures.get((split, arm, None, metric)), scale) for metric, (_, scale) in _BEHAVIOUR.items()]
        found.append([split, arm, *cells, f"{figures[split, arm, None, 'errors'].value:.0f}"])
    return Grid(["split", "arm", *(name for name, _ in _BEHAVIOUR.values()), "errors"], found)


def _cluster_sizes_grid(store: DuckDBPyConnection, rounds: list[int]) -> Grid:
    """Each round is clustered on its own, so only a name ties one round's cluster to the next."""
    sizes: defaultdict[str, dict[int, int]] = defaultdict(dict)
    query = "SELECT name, round, sum(size) FROM clusters WHERE seed NOTNULL GROUP BY ALL ORDER BY ALL"
    for name, number, size in store.execute(query).fetchall():
        sizes[name][number] = size
    names = sorted(sizes, key=lambda name: -sum(sizes[name].values()))
    groups = [(name, [name]) for name in names[:_MAX_NAMES]] + [("all others", names[_MAX_NAMES:])]
    found = [
        [title, *(f"{sum(sizes[name].get(number, 0) for name in members):,}" for number in rounds)]
        for title, members in groups
        if members
    ]
    return Grid(["cluster", *(f"round {number}" for number in rounds)], found)
