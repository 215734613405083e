"""Episodes for the viewer, shortened until they fit the page."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from markupsafe import escape

from envrig.results.report.selection import Row, rows


class Room(NamedTuple):
    characters: int  # of each text
    steps: int  # of each episode


_BUDGET_BYTES = 4_000_000
_STEP_MARKUP_BYTES, _EPISODE_MARKUP_BYTES = 120, 900
_ROOMS = (Room(4000, 200), Room(2000, 120), Room(1000, 80), Room(500, 50), Room(300, 30), Room(200, 16), Room(100, 8))
_STEP_TEXTS = ("message", "action", "env_action", "env_observation", "observation", "error")
_EPISODE_TEXTS = ("goal", "first_observation", "env_first_observation", "error", "late_error")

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

# No text is given twice. `need` ranks the steps that a shortened episode keeps.
_STEPS = """
WITH own AS (
    SELECT *, t IN (SELECT unnest(cited) FROM failures f WHERE f.episode_id = s.episode_id) IS TRUE AS cited,
        least(t, max(t) OVER (PARTITION BY episode_id) - t) AS from_an_end
    FROM steps s WHERE episode_id IN (SELECT unnest($ids::VARCHAR[]))
)
SELECT * EXCLUDE (arguments) REPLACE (
        if(message = (arguments->>'text'), tool || '(…)', action) AS action,
        nullif(env_action, own.action) AS env_action, nullif(env_observation, observation) AS env_observation,
        nullif(error, coalesce(observation, '')) AS error
    ), error NOTNULL AS erred, action NOTNULL AND env_action IS NULL AND changed_by NOTNULL AS blocked,
    row_number() OVER (
        PARTITION BY episode_id ORDER BY NOT cited, from_an_end > 0, changed_by IS NULL, from_an_end, t
    ) AS need
FROM own QUALIFY need <= $most ORDER BY episode_id, t
"""


def read_episodes(store: DuckDBPyConnection, ids: Sequence[str]) -> tuple[dict[str, Row], Room]:
    """By id, each with its `played` steps and its `length`, and the most room that keeps them within the budget."""
    episodes = rows(store, _EPISODES, ids=ids)
    steps = rows(store, _STEPS, ids=ids, most=_ROOMS[0].steps)
    room = next((room for room in _ROOMS if _fits(episodes, steps, room)), _ROOMS[-1])
    played = defaultdict(list)
    for step in steps:
        if step["need"] <= room.steps:
            played[step["episode_id"]].append(step | _texts(step, _STEP_TEXTS, room))
    ends = "SELECT episode_id, max(t) + 1 FROM steps WHERE episode_id IN (SELECT unnest(?::VARCHAR[])) GROUP BY ALL"
    lengths = dict(store.execute(ends, [ids]).fetchall())
    for row in episodes:
        row |= _texts(row, _EPISODE_TEXTS, room)
        row |= {"played": played[row["episode_id"]], "length": lengths.get(row["episode_id"], 0)}
    return {row["episode_id"]: row for row in episodes}, room


def clipped(text: str, most: int) -> str:
    """Both ends stay, since an output's verdict is often its last line."""
    note = f" [… {len(text) - most:,} characters left out …] "
    return text if len(text) <= most + len(note) else text[: most - most // 3] + note + text[-(most // 3) :]


def _texts(row: Row, names: Sequence[str], room: Room) -> dict[str, str]:
    return {name: clipped(row[name], room.characters) for name in names if row[name]}


def _fits(episodes: list[Row], steps: list[Row], room: Room) -> bool:
    left = _BUDGET_BYTES - _EPISODE_MARKUP_BYTES * len(episodes)
    for found, names in ((episodes, _EPISODE_TEXTS), ([s for s in steps if s["need"] <= room.steps], _STEP_TEXTS)):
        for row in found:
            left -= _STEP_MARKUP_BYTES + len(escape("".join(_texts(row, names, room).values())).encode())
            if left < 0:
                return False
    return True
