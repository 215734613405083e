"""Choose what the page holds. Whatever a chosen skill, wrapper or cluster traces to is chosen too."""

from collections.abc import Sequence
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from envrig.params.arms import RESHAPED
from envrig.results.store.query import Row, fetch_rows, has_table

SAMPLE_SEED = 0
MAX_SKILLS, MAX_WRAPPERS, MAX_CLUSTERS, MAX_EPISODES = 60, 80, 40, 300
_MIN_DRAWN = 60
_LINKS, _SHOWN_IN, _MAX_GIVEN = 3, 10, 600


def _shuffled(column: str) -> str:
    """An order that is random, and yet the same for equal stores and any number of threads."""
    return f"md5('{SAMPLE_SEED}' || {column})"


# The first of every bank come before the second of any. Of a skill's sources, those with a whole trace come first.
_SKILLS = f"""
WITH used AS (
    SELECT skill_id, count_if(relation = 'source') AS mined_from, count_if(relation = 'retrieved') AS given,
        list(episode_id ORDER BY cluster_id IS NULL, wrapper_id IS NULL, {_shuffled("episode_id")})
            FILTER (relation = 'source')[:{_LINKS}] AS sources
    FROM episode_skills JOIN episodes USING (episode_id) LEFT JOIN wrappers USING (wrapper_id) GROUP BY ALL
), chosen AS (
    SELECT * EXCLUDE (embedding, data) FROM skills LEFT JOIN used USING (skill_id)
    ORDER BY row_number() OVER (
        PARTITION BY arm, seed IS NULL ORDER BY round DESC, seed, support DESC, skill_id
    ), skill_id LIMIT {MAX_SKILLS}
)
FROM chosen ORDER BY round DESC, arm IS DISTINCT FROM '{RESHAPED}', arm, seed, support DESC, title, skill_id
"""

# What an episode traces to: its wrapper, and a failure of the same task, seed and round. That may be itself.
# An episode without an arm belongs to all of them.
_TRACES = """
WITH failed AS (
    SELECT episode_id AS failure, cluster_id, rank, task_id, seed, round, arm
    FROM failures JOIN episodes USING (episode_id)
)
SELECT episode_id, wrapper_id, nullif(failure, episode_id) AS failure,
    coalesce(w.cluster_id, f.cluster_id) AS cluster_id
FROM episodes e LEFT JOIN wrappers w USING (wrapper_id)
LEFT JOIN failed f ON f.task_id = e.task_id AND (f.seed, f.round) IS NOT DISTINCT FROM (e.seed, e.round)
    AND coalesce(f.arm = e.arm, true)
WHERE episode_id IN (SELECT unnest($ids::VARCHAR[]))
QUALIFY row_number() OVER (
    PARTITION BY episode_id
    ORDER BY f.failure <> episode_id, f.cluster_id <> w.cluster_id, rank, f.failure, f.cluster_id
) = 1
"""

_WRAPPERS = f"""
WITH bare AS (
    SELECT task_id, seed, round, arm, count(*) AS bare_rollouts, count_if(outcome = 'success') AS bare_successes,
        min_by(episode_id, (outcome, episode_id)) AS before
    FROM episodes WHERE wrapper_id IS NULL AND stage IN ('baseline', 'import') AND outcome IN ('success', 'failure')
    GROUP BY ALL
), wrapped AS (
    SELECT wrapper_id, min_by(episode_id, (outcome <> 'success', episode_id)) AS after FROM episodes GROUP BY ALL
)
SELECT w.*, bare_rollouts, bare_successes, before, after, g.* EXCLUDE (wrapper_id, cluster_id),
    CASE WHEN losses NOTNULL THEN 0 WHEN ruling = 'cheating' OR review NOTNULL THEN 1
        WHEN status = 'accepted' THEN 2 WHEN status = 'untried' THEN 4 ELSE 3 END AS interest
FROM wrappers w LEFT JOIN wrapped USING (wrapper_id) LEFT JOIN guards g USING (wrapper_id)
LEFT JOIN bare b ON (b.task_id, b.seed, b.round) IS NOT DISTINCT FROM (w.task_id, w.seed, w.round)
    AND (b.arm IS NULL OR b.arm = w.arm)
QUALIFY row_number() OVER (ORDER BY interest, {_shuffled("wrapper_id")}) <= {MAX_WRAPPERS}
    OR wrapper_id IN (SELECT unnest($ids::VARCHAR[]))
ORDER BY interest, losses_caught DESC, w.round DESC, w.seed, w.task_id, attempt, rung, wrapper_id
"""

# A cluster's id ends in its rank.
_CLUSTERS = f"""
WITH ranked AS (
    SELECT *, row_number() OVER (PARTITION BY seed, round ORDER BY length(cluster_id), cluster_id) AS number,
        row_number() OVER (PARTITION BY seed IS NULL ORDER BY round DESC, seed, length(cluster_id), cluster_id) AS place
    FROM clusters
)
SELECT * REPLACE (examples[:{_LINKS}] AS examples), (
    SELECT count(*) FROM wrappers WHERE wrappers.cluster_id = ranked.cluster_id
) AS wrappers FROM ranked
WHERE place <= {MAX_CLUSTERS} OR cluster_id IN (SELECT unnest($ids::VARCHAR[])) ORDER BY seed IS NULL, place
"""

# Whole tasks are drawn, each in one seed, so that an episode comes with those of the other arms.
_SAMPLE = f"""SELECT episode_id FROM episodes WHERE episode_id NOT IN (SELECT unnest($ids::VARCHAR[]))
QUALIFY rank() OVER (
    ORDER BY stage IN ('audit', 'gate'), {_shuffled("if(stage = 'evaluate', concat(task_id, ' ', seed), episode_id)")}
) <= $count"""

_GIVEN = """SELECT * EXCLUDE (embedding, data), NULL AS sources, NULL AS given FROM skills WHERE skill_id IN (
    SELECT skill_id FROM episode_skills WHERE relation = 'retrieved' AND episode_id IN (SELECT unnest($ids::VARCHAR[]))
) ORDER BY round DESC, seed, arm, support DESC, skill_id"""

# Of the episodes that show a flaw, how many won or lost, and some of each.
_SHOWING = f"""SELECT outcome, count(*) AS count,
    list(episode_id ORDER BY {_shuffled("episode_id")})[:{_SHOWN_IN}] AS few
FROM episodes WHERE episode_id IN (SELECT unnest($ids::VARCHAR[])) GROUP BY ALL"""


class Selection(NamedTuple):
    """Rows by id. `traces` is by a skill's source episode, and `titles` are of all skills that an episode had."""

    skills: dict[str, Row]
    titles: dict[str, str]
    traces: dict[str, Row]
    wrappers: dict[str, Row]
    clusters: dict[str, Row]
    linked_episodes: list[str]
    drawn_episodes: list[str]


def select(store: DuckDBPyConnection, paired: Sequence[str] = ()) -> Selection:
    """`paired` are the episodes that are shown side by side."""
    skills = fetch_rows(store, _SKILLS)
    traces = fetch_rows(store, _TRACES, ids=[source for skill in skills for source in skill["sources"] or ()])
    wrappers = fetch_rows(store, _WRAPPERS, ids=_ids_in(traces, "wrapper_id"))
    clusters = fetch_rows(store, _CLUSTERS, ids=_ids_in(traces + wrappers, "cluster_id"))
    examples = {example for cluster in clusters for example in cluster["examples"] or ()}.union(paired)
    for cluster in clusters:
        showing = fetch_rows(store, _SHOWING, ids=shown_in) if (shown_in := cluster.pop("shown_in", None)) else []
        cluster["showing"] = {row["outcome"]: row for row in showing}
        examples.update(key for row in showing for key in row["few"])
    linked = sorted(examples.union(_ids_in(traces, "episode_id", "failure"), _ids_in(wrappers, "before", "after")))
    drawn = fetch_rows(store, _SAMPLE, ids=linked, count=max(MAX_EPISODES - len(linked), _MIN_DRAWN))
    given = fetch_rows(store, _GIVEN, ids=linked + _ids_in(drawn, "episode_id"))
    chosen = {row["skill_id"]: row for row in skills}
    has_dropped = has_table(store, "dropped_skills")
    dropped = (
        fetch_rows(store, "SELECT skill_id, title || ' (dropped)' AS title FROM dropped_skills") if has_dropped else []
    )
    return Selection(
        chosen | {row["skill_id"]: row for row in given[:_MAX_GIVEN] if row["skill_id"] not in chosen},
        {row["skill_id"]: row["title"] for row in (*dropped, *given)},
        {row["episode_id"]: row for row in traces},
        {row["wrapper_id"]: row for row in wrappers},
        {row["cluster_id"]: row for row in clusters},
        linked,
        _ids_in(drawn, "episode_id"),
    )


def _ids_in(found: list[Row], *columns: str) -> list[str]:
    return sorted({row[column] for row in found for column in columns} - {None})
