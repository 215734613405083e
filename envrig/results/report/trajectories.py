"""Episodes for the viewer, shortened until they fit the page."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from markupsafe import escape

from envrig.results.store.query import Row, fetch_rows


class Limits(NamedTuple):
    characters: int  # of each text
    steps: int  # of each episode


_BUDGET_BYTES = 4_000_000
_STEP_MARKUP_BYTES, _EPISODE_MARKUP_BYTES = 120, 900
_LIMITS = [Limits(*each) for each in ((4000, 200), (2000, 120), (1000, 80), (500, 50), (300, 30), (200, 16), (100, 8))]
_CONTEXT = 60  # characters before a difference
_STEP_TEXTS = ("message", "action", "env_action", "env_observation", "observation", "error")
_EPISODE_TEXTS = ("goal", "first_observation", "env_first_observation", "error", "late_error", "feedback")

_EPISODES = """
WITH failed AS (
    SELECT episode_id, list({'cluster_id': cluster_id, 'description': description} ORDER BY cluster_id) AS failures
    FROM failures GROUP BY ALL
), given AS (
    SELECT episode_id, list(skill_id ORDER BY rank, skill_id) AS skills
    FROM episode_skills WHERE relation = 'retrieved' GROUP BY ALL
)
SELECT e.* EXCLUDE (seconds, details) REPLACE (
        coalesce(e.goal, t.goal) AS goal, nullif(env_first_observation, first_observation) AS env_first_observation
    ), failures, skills
FROM episodes e LEFT JOIN failed USING (episode_id) LEFT JOIN given USING (episode_id)
LEFT JOIN (SELECT task_id, min(goal) AS goal FROM tasks GROUP BY ALL) t USING (task_id)
WHERE episode_id IN (SELECT unnest($ids::VARCHAR[]))
ORDER BY failures IS NULL, round DESC, seed, task_id, stage, arm, episode_id
"""

# No text is given twice. `priority` ranks the steps that a shortened episode keeps.
_STEPS = """
WITH partings AS (SELECT unnest($paired::VARCHAR[]) AS episode_id, unnest($partings::INTEGER[]) AS t), own AS (
    SELECT *, t IN (SELECT unnest(cited) FROM failures f WHERE f.episode_id = s.episode_id) IS TRUE AS cited,
        EXISTS (FROM partings p WHERE p.episode_id = s.episode_id AND s.t BETWEEN p.t AND p.t + 2) AS parting,
        least(t, max(t) OVER (PARTITION BY episode_id) - t) AS from_an_end
    FROM steps s WHERE episode_id IN (SELECT unnest($ids::VARCHAR[]))
)
SELECT * EXCLUDE (arguments) REPLACE (
        if(message = (arguments->>'text'), tool || '(…)', action) AS action,
        nullif(env_action, own.action) AS env_action, nullif(env_observation, observation) AS env_observation,
        nullif(error, coalesce(observation, '')) AS error
    ), error NOTNULL AS erred, action NOTNULL AND env_action IS NULL AND changed_by NOTNULL AS blocked,
    row_number() OVER (
        PARTITION BY episode_id ORDER BY NOT (cited OR parting), from_an_end > 0, changed_by IS NULL, from_an_end, t
    ) AS priority
FROM own QUALIFY priority <= $max_steps ORDER BY episode_id, t
"""


def read_episodes(
    store: DuckDBPyConnection, ids: Sequence[str], partings: Sequence[tuple[str, int]] = ()
) -> tuple[dict[str, Row], Limits]:
    """By id, each with its `played` steps and its `length`, and the widest limits that fit the budget.

    `partings` are episodes, each with a step from which it is compared with another.
    """
    episodes = fetch_rows(store, _EPISODES, ids=ids)
    kept = {"paired": [key for key, _ in partings], "partings": [t for _, t in partings]}
    steps = fetch_rows(store, _STEPS, ids=ids, max_steps=_LIMITS[0].steps, **kept)
    for rows, names in (
        (episodes, ("env_first_observation", "first_observation")),
        (steps, ("env_observation", "observation")),
    ):
        for row in (row for row in rows if all(map(row.get, names))):
            row.update(zip(names, _from_first_difference(*map(row.__getitem__, names)), strict=True))
    limits = next((each for each in _LIMITS if _fits(episodes, steps, each)), _LIMITS[-1])
    played = defaultdict(list)
    for step in steps:
        if step["priority"] <= limits.steps:
            played[step["episode_id"]].append(step | _texts(step, _STEP_TEXTS, limits))
    ends = "SELECT episode_id, max(t) + 1 FROM steps WHERE episode_id IN (SELECT unnest(?::VARCHAR[])) GROUP BY ALL"
    lengths = dict(store.execute(ends, [ids]).fetchall())
    for row in episodes:
        row |= _texts(row, _EPISODE_TEXTS, limits)
        row |= {"played": played[row["episode_id"]], "length": lengths.get(row["episode_id"], 0)}
    return {row["episode_id"]: row for row in episodes}, limits


def clipped(text: str, max_chars: int) -> str:
    """Both ends stay, since an output's verdict is often its last line."""
    note = f" [… {len(text) - max_chars:,} characters left out …] "
    tail = max_chars // 3
    return text if len(text) <= max_chars + len(note) else text[: max_chars - tail] + note + text[-tail:]


def _from_first_difference(said: str, seen: str) -> tuple[str, str]:
    """Less most of what they start with alike, or a small screen would show nothing else."""
    same = commonprefix([said, seen])  # noqa: RUF071 (these are texts, and no paths)
    start = max(len(same) - _CONTEXT, same.rfind("\n", 0, max(same.rfind("\n"), 0)) + 1)
    if len(same) <= 2 * _CONTEXT and same.count("\n") <= 2:
        return said, seen
    note = f"[… {start:,} equal characters …] "
    return note + said[start:], note + seen[start:]


def _texts(row: Row, names: Sequence[str], limits: Limits) -> dict[str, str]:
    return {name: clipped(row[name], limits.characters) for name in names if row.get(name)}


def _fits(episodes: list[Row], steps: list[Row], limits: Limits) -> bool:
    left = _BUDGET_BYTES - _EPISODE_MARKUP_BYTES * len(episodes)
    kept = [step for step in steps if step["priority"] <= limits.steps]
    for found, names in ((episodes, _EPISODE_TEXTS), (kept, _STEP_TEXTS)):
        for row in found:
            left -= _STEP_MARKUP_BYTES + len(escape("".join(_texts(row, names, limits).values())).encode())
            if left < 0:
                return False
    return True
