"""The store of one evaluation, and that of two side by side. Each has the tables of a run's, with an arm per agent."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from envrig.method.rows import CallRow, EpisodeRow, SkillRow, TaskRow
from envrig.method.stats import Estimate
from envrig.method.steps import StepRow, step_rows
from envrig.results.store.build import build_store
from envrig.results.store.replacing import replacing
from envrig.results.store.results import EVALUATED, LAST_SCORED, add_results
from envrig.utils.parquet import write_rows

if TYPE_CHECKING:
    from envrig.results.scores import Scores

_SHARED = "shared tasks"
# The two may have the same ids, so each gets new ones.
_COPIES = [
    """INSERT INTO episodes BY NAME SELECT * REPLACE (
        md5($name || episode_id)[:20] AS episode_id, $name AS arm, 1 AS round, '{split}' AS split
    ) FROM chosen""",
    """INSERT INTO steps BY NAME SELECT * REPLACE (md5($name || episode_id)[:20] AS episode_id)
    FROM {side}.steps SEMI JOIN chosen USING (episode_id)""",
    """INSERT INTO episode_skills SELECT md5($name || episode_id)[:20], md5($name || skill_id)[:20], relation, rank
    FROM {side}.episode_skills SEMI JOIN chosen USING (episode_id) WHERE relation = 'retrieved'""",
    """INSERT INTO skills BY NAME SELECT * REPLACE (md5($name || skill_id)[:20] AS skill_id, $name AS arm, 1 AS round)
    FROM {side}.skills WHERE md5($name || skill_id)[:20] IN (SELECT skill_id FROM episode_skills)""",
]


def build_evaluation_store(
    path: Path,
    run: Mapping[str, Any],
    tasks: Sequence[TaskRow],
    episodes: Sequence[EpisodeRow],
    skills: Sequence[SkillRow],
    calls: Sequence[CallRow] = (),
) -> None:
    """`run` is the row of `runs`."""
    steps = [step for row in episodes for step in step_rows(row.record)]
    rows: dict[Any, Sequence[Any]] = {
        TaskRow: tasks,
        EpisodeRow: episodes,
        StepRow: steps,
        CallRow: calls,
        SkillRow: skills,
    }
    run = {**run, "params": run["params"] | {EVALUATED: [episodes[0].arm]}}
    with tempfile.TemporaryDirectory() as scratch:
        sources = {kind.FILE: [Path(scratch) / f"{kind.FILE}.parquet"] for kind in rows}
        for kind, each in rows.items():
            write_rows(sources[kind.FILE][0], kind, each)
        build_store(built := Path(scratch) / "built.duckdb", sources, run, {})
        # Under another name first, since the move may be a copy, and a part must not pass for the whole.
        Path(shutil.move(built, path.with_name(f".{path.name}.partial"))).replace(path)


def build_comparison_store(path: Path, a: "Scores", b: "Scores", difference: Estimate) -> None:
    """Its rates and its difference are those that were printed."""
    with replacing(path, from_scratch=True) as store:
        aliases = {file: f"side{at}" for at, file in enumerate(dict.fromkeys(side.store.resolve() for side in (a, b)))}
        for file, alias in aliases.items():
            store.execute(f"ATTACH {duckdb.ConstantExpression(str(file))} AS {alias} (READ_ONLY)")
        for side in (a, b):
            alias, shared = aliases[side.store.resolve()], [each.task_id for each in side.rollouts]
            scored = f"{LAST_SCORED.format(f'{alias}.')} AND list_contains($shared, task_id)"
            store.execute(f"CREATE OR REPLACE TEMP TABLE chosen AS {scored}", {"arm": side.arm, "shared": shared})
            for statement in _COPIES:
                store.execute(statement.format(side=alias, split=_SHARED), {"name": side.name})
        params = json.dumps({"env": (b.params or {}).get("env"), EVALUATED: [a.name, b.name]})
        store.execute("INSERT INTO runs (params, verifier_version) VALUES (?, ?)", [params, b.verifier])
        add_results(store)
        store.execute("DELETE FROM results WHERE metric = 'success' OR versus NOTNULL")
        figures = [(side.name, None, side.success, len(side.wins), None) for side in (a, b)]
        paired = len(a.wins.keys() & b.wins.keys())
        for arm, versus, estimate, *more in (*figures, (b.name, a.name, difference, paired, difference.within_noise)):
            assert estimate
            row = [_SHARED, arm, versus, *estimate, *more]
            store.execute("INSERT INTO results VALUES (1, ?, ?, ?, 'success', ?, ?, ?, ?, ?)", row)
