"""Fill the `results` table from the other tables."""

import json
from typing import Any

from duckdb import DuckDBPyConnection

from envrig.core.calls import SCRIPTED_MODEL
from envrig.method.stats import Score, mean_interval, rate_difference_interval, rate_interval
from envrig.params.arms import NO_SKILLS, RESHAPED, Arm, arms_with
from envrig.utils.identity import digest

# Keys that `runs.params` has beside those of params.yaml: the names of agents that were only evaluated, and the
# stage that a run has not finished.
EVALUATED, UNFINISHED = "evaluated", "unfinished"
# An arm's last round, in the catalogue that fills the braces. One without a bank is played in the first alone.
LAST_SCORED = """FROM {0}episodes WHERE stage = 'evaluate' AND arm = $arm
    AND round = (SELECT max(round) FROM {0}episodes WHERE stage = 'evaluate' AND arm = $arm)"""
_MEANS = ("steps", "episode_tokens")  # the other metrics are rates

# An arm without a bank is played once, and stands in every round.
_SCORED = """
CREATE TEMP TABLE scored AS
FROM episodes WHERE stage = 'evaluate' AND NOT list_contains($untrained, arm)
UNION ALL
SELECT episodes.* REPLACE (number AS round) FROM episodes, (SELECT DISTINCT round AS number FROM episodes)
WHERE stage = 'evaluate' AND list_contains($untrained, arm) AND number NOTNULL
"""

# Rows of (round, split, arm, versus, metric, scores). A pair counts only where both sides were graded.
# UNPIVOT drops NULL, so an episode without an error has no say in recovery.
_SCORES = f"""
WITH acted AS (
    SELECT episode_id, steps.error IS NULL AS valid, lead(valid) OVER (PARTITION BY episode_id ORDER BY t) AS next_valid
    FROM steps JOIN episodes USING (episode_id) WHERE stage = 'evaluate' AND action NOTNULL
), behaviour AS (
    SELECT episode_id, avg(valid::INTEGER) AS valid_actions, avg(next_valid::INTEGER) FILTER (NOT valid) AS recovery
    FROM acted GROUP BY ALL
), graded AS (
    UNPIVOT (
        SELECT round, split, arm, seed, task_id, (outcome = 'success')::DOUBLE AS success, steps::DOUBLE AS steps,
            valid_actions, recovery, (ending = 'gave_up')::DOUBLE AS gave_up,
            if(sum(tokens) OVER () > 0, tokens::DOUBLE, NULL) AS episode_tokens
        FROM scored LEFT JOIN behaviour USING (episode_id) WHERE outcome IN ('success', 'failure')
    ) ON success, steps, valid_actions, recovery, gave_up, episode_tokens INTO NAME metric VALUE value
), compared AS (
    SELECT round, split, arm, NULL AS versus, metric, seed, task_id, value FROM graded
    UNION ALL
    SELECT round, split, one.arm, other.arm, metric, seed, task_id, one.value - other.value
    FROM graded one JOIN graded other USING (round, split, seed, task_id, metric)
    WHERE metric IN ('success', 'steps') AND one.arm <> other.arm
        AND (one.arm = '{RESHAPED}' OR other.arm = '{NO_SKILLS}' OR list_contains($pairs, [one.arm, other.arm]))
)
SELECT round, split, arm, versus, metric, list((seed, task_id, value) ORDER BY task_id, seed)
FROM compared GROUP BY ALL ORDER BY ALL
"""

_COUNTS = """
INSERT INTO results (round, split, arm, metric, value)
WITH seeds AS (SELECT count(DISTINCT seed) AS n FROM episodes), trained AS (SELECT DISTINCT round, arm FROM mining)
SELECT round, split, arm, 'errors', count_if(outcome = 'error') FROM scored GROUP BY ALL
UNION ALL
SELECT round, split, arm, 'success_of_all_attempts', avg((outcome = 'success')::DOUBLE)
FROM scored GROUP BY ALL HAVING bool_or(outcome = 'error')
UNION ALL
UNPIVOT (
    SELECT t.round, NULL AS split, t.arm,
        count(*) / any_value(n) AS rollouts, count_if(outcome = 'error')::DOUBLE AS errors
    FROM trained t, seeds, episodes e
    WHERE e.round <= t.round AND stage <> 'evaluate' AND coalesce(e.arm, t.arm) = t.arm GROUP BY ALL
) ON rollouts, errors
UNION ALL
SELECT t.round, NULL, t.arm, 'tokens', sum(tokens) / any_value(n) FROM trained t, seeds, llm_calls c
WHERE c.round <= t.round AND (coalesce(c.arm, t.arm) = t.arm OR list_contains(c.arms, t.arm)) AND role <> 'check'
    AND stage IN ('baseline', 'generate', 'validate', 'control', 'mine')
GROUP BY ALL
UNION ALL
UNPIVOT (
    SELECT round, NULL AS split, NULL AS arm,
        sum(tokens)::DOUBLE AS tokens, if(count(cost) = count(*), sum(cost::DECIMAL(18, 9))::DOUBLE, NULL) AS cost
    FROM llm_calls WHERE round NOTNULL GROUP BY ALL
) ON tokens, cost
UNION ALL
SELECT round, NULL, NULL, 'seeds', count(DISTINCT seed) FROM scored
-- Seeds that start a round from one bank are no replicates, so such results are of those banks alone.
WHERE NOT EXISTS (FROM runs WHERE list_min(json_keys(params, 'start_banks')::INTEGER[]) <= round) GROUP BY ALL
UNION ALL
SELECT round, NULL, arm, 'replays', avg(replays) FROM mining GROUP BY ALL
UNION ALL
SELECT round, NULL, arm, 'skills', count(skill_id) / any_value(n)
FROM trained LEFT JOIN skills USING (round, arm), seeds GROUP BY ALL
ORDER BY ALL
"""


def stored_params(store: DuckDBPyConnection) -> dict[str, Any]:
    [(recorded,)] = store.execute("SELECT any_value(params) FROM runs").fetchall()
    return dict(json.loads(recorded or "{}"))


def stored_arms(store: DuckDBPyConnection) -> dict[str, Arm]:
    """The arms of the run, by name and in order. A store of imports alone has no run, and gets the default ones."""
    params = stored_params(store)
    if EVALUATED in params:
        return {name: Arm.model_construct(name=name) for name in params[EVALUATED]}
    extra = params.get("extra_arms") or []
    for arm in extra:
        if isinstance(arm, dict):
            # Their settings are stored masked, and so may not be valid. Here it only counts which are equal.
            arm.update({role: {"kind": digest(arm[role])} for role in ("agent", "miner") if arm.get(role) is not None})
    return arms_with(extra)


def is_scripted(store: DuckDBPyConnection) -> bool:
    query = "SELECT 1 FROM llm_calls WHERE served_by = ? AND round NOTNULL LIMIT 1"
    return bool(store.execute(query, [SCRIPTED_MODEL]).fetchall())


def add_results(store: DuckDBPyConnection) -> None:
    scripted = is_scripted(store)
    arms = stored_arms(store)
    untrained = [name for name, arm in arms.items() if arm.bank is None]
    # What skills are worth to a second agent shows against that agent without them.
    pairs = [
        [name, other]
        for name, arm in arms.items()
        for other in untrained
        if arm.bank and arm.agent == arms[other].agent
    ]
    store.execute(_SCORED, {"untrained": untrained})
    for number, split, arm, versus, metric, values in store.execute(_SCORES, {"pairs": pairs}).fetchall():
        if versus and scripted:
            continue  # a script measures no gain
        # Without training, a seed is only one more rollout. The other side of such a difference is untrained too.
        scores = [Score(0 if arm in untrained else seed, task_id, value) for seed, task_id, value in values]
        if metric in _MEANS:
            estimate = mean_interval(scores)
        else:
            estimate = rate_difference_interval(scores) if versus else rate_interval(scores)
        tasks = len({score.task_id for score in scores})
        row = [number, split, arm, versus, metric, *estimate, tasks, estimate.within_noise if versus else None]
        store.execute("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    store.execute(_COUNTS)
