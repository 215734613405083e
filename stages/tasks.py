"""Pick the tasks, and note the versions that later stages depend on."""

import json
import sys
from collections import Counter
from dataclasses import replace

from envrig.experiment import layout
from envrig.experiment.stage import StageRun, run_stage
from envrig.identity import code_version, data_digest, digest, source_digest
from envrig.method.rows import TaskRow
from envrig.method.selection import scored_tasks, select_tasks
from envrig.plugins import bridge_class
from envrig.roles import Role
from envrig.store.parquet import write_rows


def tasks(run: StageRun) -> None:
    params = run.params
    roles = [Role("agent", params.agent.kind), run.designer, Role("miner", params.miner.kind)]
    verifier = digest(code_version(bridge_class(params.env.bridge)), params.env.options)
    code = digest(source_digest("envrig"), source_digest("envrig.stages"), verifier, [role.version for role in roles])
    with run.make_env() as env:
        rows = select_tasks(env, params.env)
    if run.data and not all(row.version for row in rows):
        # The bridge does not say when a task's data changes, so any change of the data has to count.
        version = data_digest(run.data)
        rows = [replace(row, version=row.version or version) for row in rows]
    write_rows(layout.ALL_TASKS, TaskRow, rows)
    write_rows(layout.TRAINING_TASKS, TaskRow, [row for row in rows if row.role == "training"])
    write_rows(layout.SCORED_TASKS, TaskRow, scored_tasks(rows, params.env))
    versions = {"code": code, "verifier": f"{params.env.bridge} {verifier}"}
    layout.VERSIONS.write_text(json.dumps(versions, indent=2) + "\n", encoding="utf-8")
    counts = Counter(row.split for row in rows)
    print("tasks:", ", ".join(f"{count} {split}" for split, count in counts.items()), file=sys.stderr)


if __name__ == "__main__":
    run_stage("tasks", tasks)
