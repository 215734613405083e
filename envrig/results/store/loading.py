"""Load Parquet files into the store's tables."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

# Each reads `$files`, the Parquet files of the kind that it is listed under.
LOADS = {
    "tasks": ["INSERT INTO tasks BY NAME FROM read_parquet($files) ORDER BY task_id"],
    "episodes": [
        """INSERT INTO episodes BY NAME
        SELECT * EXCLUDE (retry, skill_ids, key, record) REPLACE (parts::JSON::BOOLEAN[] AS parts)
        FROM read_parquet($files, union_by_name = true) ORDER BY seed, round, stage, task_id, episode_id""",
        """INSERT INTO episode_skills
        SELECT episode_id, unnest(ids), 'retrieved', generate_subscripts(ids, 1)
        FROM (SELECT episode_id, skill_ids::JSON::VARCHAR[] AS ids FROM read_parquet($files)) ORDER BY ALL""",
    ],
    "verdicts": [
        """UPDATE episodes SET outcome = given.outcome, score = given.score, error = given.error
        FROM read_parquet($files) given WHERE episodes.episode_id = given.episode_id AND stage = 'import'"""
    ],
    # A check serves every stage, and is listed under the first.
    "calls": [
        """INSERT INTO llm_calls
        SELECT call_id, stage, seed, round, arm,
            if((record->>'role') LIKE '%agent', coalesce(episode_id, record->>'job_id'), NULL),
            record->>'role', record->>'model', reply->>'served_by', tokens,
            reply->>'prompt_tokens', reply->>'cached_tokens', reply->>'completion_tokens', reply->>'reasoning_tokens',
            record->>'cost', reply->>'seconds', reply->>'finish_reason', reply->>'warning', record->>'prompt',
            reply->'message',
            list_sort(list_distinct(list(arm) OVER (PARTITION BY call_id, record->>'endpoint')))
        FROM (
            SELECT *, record->'reply' AS reply, file_index AS position FROM read_parquet($files, union_by_name = true)
        )
        QUALIFY row_number() OVER (PARTITION BY call_id, record->>'endpoint' ORDER BY position, arm) = 1
        ORDER BY position, call_id"""
    ],
    "steps": [
        """INSERT INTO steps BY NAME
        SELECT * REPLACE (
            hidden_commands::JSON::VARCHAR[] AS hidden_commands, added_commands::JSON::VARCHAR[] AS added_commands
        ) FROM read_parquet($files, union_by_name = true)"""
    ],
    # The empty row stands for a column that the files of release 0.1 lack.
    "clusters": [
        """INSERT INTO clusters BY NAME
        SELECT * REPLACE (examples::JSON::VARCHAR[] AS examples, shown_in::JSON::VARCHAR[] AS shown_in)
        FROM (FROM read_parquet($files, union_by_name = true) UNION ALL BY NAME SELECT '' AS shown_in WHERE false)"""
    ],
    "failures": [
        """INSERT INTO failures BY NAME
        SELECT * EXCLUDE (task_id) REPLACE (cited::JSON::INTEGER[] AS cited) FROM read_parquet($files)"""
    ],
    "guards": ["INSERT INTO guards BY NAME FROM read_parquet($files)"],
    "wrappers": ["INSERT INTO wrappers BY NAME SELECT * EXCLUDE (retry) FROM read_parquet($files)"],
    "skills": [
        """INSERT INTO skills
        SELECT skill_id, seed, round, arm, skill->>'kind', skill->>'title', skill->>'when', skill->>'content',
            skill->'data', skill->>'support', embedding::JSON::FLOAT[]
        FROM read_parquet($files)""",
        """INSERT INTO episode_skills
        SELECT unnest((skill->'sources')::VARCHAR[]), skill_id, 'source', NULL
        FROM read_parquet($files) ORDER BY ALL""",
    ],
    "dropped_skills": ["INSERT INTO dropped_skills BY NAME FROM read_parquet($files)"],
    "training_curves": ["INSERT INTO training_curves BY NAME FROM read_parquet($files)"],
    "training_steps": ["INSERT INTO training_steps BY NAME FROM read_parquet($files)"],
    "mining": ["INSERT INTO mining BY NAME FROM read_parquet($files)"],
}


def load(store: duckdb.DuckDBPyConnection, sources: Mapping[str, Sequence[Path]]) -> None:
    for kind, paths in sources.items():
        for statement in LOADS[kind]:
            store.execute(statement, {"files": [glob.escape(str(file)) for file in paths]})
