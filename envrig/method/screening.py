"""Before anything is spent: refuse a bridge that cannot reset, and mark the tasks that are broken."""

from collections.abc import Sequence
from dataclasses import replace

from envrig.envs.checks.conformance import RunAfresh
from envrig.envs.checks.jobs import Check, ScreenTaskJob
from envrig.envs.checks.rules import SAMPLE
from envrig.method.rows import TaskRow
from envrig.utils.errors import EnvrigError


def screen_tasks(run: RunAfresh, rows: Sequence[TaskRow], verifier: str) -> list[TaskRow]:
    jobs = [ScreenTaskJob(row.task, verifier) for row in rows]
    found = run(jobs)
    if any(soundness.error for soundness in found):
        found = run(jobs)  # so that a passing fault costs no task; the others come from the journal
    if lacking := next((soundness.error for soundness in found if soundness.unavailable), None):
        raise EnvrigError(lacking)
    rows = [replace(row, broken=soundness.broken) for row, soundness in zip(rows, found, strict=True)]
    for purpose, group in (
        ("to train on", [row for row in rows if row.role == "training"]),
        ("to score", [row for row in rows if row.role != "training"]),
    ):
        if group and all(row.broken for row in group):
            raise EnvrigError(
                f"all {len(group)} tasks {purpose} are broken; `envrig check` lists them. "
                f"The first is {group[0].task_id}, and {group[0].broken}"
            )
    sample = [row.task for row in rows if row.role == "training" and not row.broken][:SAMPLE]
    [reset] = run([Check("reset_restores", sample, verifier)])
    if reset.unavailable:
        raise EnvrigError(reset.unavailable)
    # An environment that breaks in play costs an episode, and not the run.
    if reset.problem and not reset.raised:
        raise EnvrigError(f"the bridge cannot reset, so no two rollouts could be compared. {reset.problem}")
    return rows
