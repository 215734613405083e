"""Episodes out of a store."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic_core import from_json

from envrig.core import Action, Episode, Observation, Step, Verdict
from envrig.results.store.query import Row, fetch_rows, open_store

# Graded, on no dev or held-out task, and in no wrapper that may have rigged the verdict or was never judged.
LEARNABLE = """outcome IN ('success', 'failure') AND stage NOT IN ('audit', 'gate', 'try')
    AND task_id NOT IN (SELECT task_id FROM tasks WHERE role IN ('dev', 'held-out'))
    AND (wrapper_id IS NULL OR wrapper_id NOT IN (
        SELECT wrapper_id FROM wrappers
        WHERE status IN ('refused', 'flagged') OR ruling = 'cheating' OR review = 'rejected'
    ))"""
_BATCH_SIZE = 500
_EPISODES = """SELECT * REPLACE (
    coalesce(nullif(goal, ''), (SELECT min(goal) FROM tasks WHERE tasks.task_id = episodes.task_id), '') AS goal
) FROM episodes WHERE episode_id IN (SELECT unnest($ids::VARCHAR[])) ORDER BY episode_id"""
_STEPS = """SELECT * EXCLUDE (hidden_commands, added_commands)
FROM steps WHERE episode_id IN (SELECT unnest($ids::VARCHAR[])) ORDER BY episode_id, t"""


def stored_episodes(store: Path, where: str, parameters: Sequence[object] = ()) -> Iterator[Episode]:
    """In the order of their ids. Of an observation, the store has only the text and the error.

    Args:
        store: The store's file.
        where: A condition in SQL on the table `episodes`. Values go in `parameters`, each for a `?`.
        parameters: Those values.
    """
    with open_store(store) as connection:
        chosen = connection.execute(f"SELECT DISTINCT episode_id FROM episodes WHERE {where} ORDER BY ALL", parameters)
        ids = [episode_id for (episode_id,) in chosen.fetchall()]
        for start in range(0, len(ids), _BATCH_SIZE):
            batch = ids[start : start + _BATCH_SIZE]
            steps = defaultdict(list)
            for row in fetch_rows(connection, _STEPS, ids=batch):
                steps[row["episode_id"]].append(_step(row))
            for row in fetch_rows(connection, _EPISODES, ids=batch):
                yield _episode(row, steps[row["episode_id"]])


def _episode(row: Row, steps: list[Step]) -> Episode:
    verdict = None
    if row["outcome"] in ("success", "failure"):
        parts = tuple(map(Verdict.of, row["parts"] or ()))
        details, feedback = json.loads(row["details"] or "{}"), row.get("feedback") or ""
        verdict = Verdict(row["outcome"] == "success", row["score"], parts, details, feedback)
    said, altered = _sides(row["env_first_observation"], row["first_observation"], None)
    return Episode(
        row["task_id"],
        row["goal"],
        row["seed"] or 0,
        Step(env_observation=said, altered=altered) if said or altered else None,
        tuple(steps),
        verdict,
        row["error"],
        seconds=row["seconds"],
        id=row["episode_id"],
        tokens=row["tokens"],
        ending=row["ending"],
        late_error=row["late_error"],
        instructions=row.get("instructions") or "",
    )


def _step(row: Row) -> Step:
    sent, got = row["action"], row["env_action"]
    call = (
        _parsed(got if sent is None else sent)
        if row["tool"] is None
        else Action(row["tool"], from_json(row["arguments"]))
    )
    return Step(
        None if sent is None else call,
        None if got is None else call if sent in (None, got) else _parsed(got),
        *_sides(row["env_observation"], row["observation"], row["error"]),
        changed_by=tuple(row["changed_by"].split(",")) if row["changed_by"] else (),
        part=row["part"],
        turn=row["turn"],
        message=row["message"],
        reasoning=row.get("reasoning"),
    )


def _parsed(text: str | None) -> Action | None:
    return None if text is None else Action.parse(text) or Action.do(text)


def _sides(said: str | None, seen: str | None, error: str | None) -> tuple[Observation | None, Observation | None]:
    """What the environment said, and what the layers made of it if that differs."""
    if seen is None or seen == said:
        return None if said is None else Observation(said, error=error), None
    return None if said is None else Observation(said), Observation(seen, error=error)
