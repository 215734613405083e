"""Which tasks are for training, for tuning and for scoring, and which of them are broken."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from envrig.core import Environment, Task
from envrig.core.splits import DEV, split_tasks
from envrig.envs.checks.conformance import RunOnNewEnvs
from envrig.envs.checks.jobs import Check, ScreenTaskJob
from envrig.envs.checks.rules import SAMPLE, repeated_id
from envrig.method.rows import TaskRow
from envrig.params import EnvParams
from envrig.utils.errors import EnvrigError, suggest
from envrig.utils.identity import digest


def training_tasks(env: Environment, params: EnvParams) -> list[Task]:
    """The whole training split, in the order in which seed 0 takes from it."""
    return _splits(env, params)[env.training_split()]


def wrappable_tasks(env: Environment, params: EnvParams) -> list[Task]:
    """The training split without the dev tasks, and the training tasks first."""
    splits = _splits(env, params)
    pool = splits[env.training_split()]
    return pool if DEV in splits else pool[: max(params.train_tasks, len(pool) - params.dev_tasks)]


def training_sample(env: Environment, params: EnvParams, seed: int, broken: Collection[str] = ()) -> list[Task]:
    """One seed's training tasks. A smaller sample is part of a larger one, and none holds a dev task."""
    pool = [task for task in wrappable_tasks(env, params) if task.id not in broken]
    return (sorted(pool, key=lambda task: digest(seed, task.id)) if seed else pool)[: params.train_tasks]


def _splits(env: Environment, params: EnvParams) -> dict[str, list[Task]]:
    tasks = sorted(split_tasks(env, params.split_seed, params.held_out_share), key=lambda task: digest(task.id))
    if repeated := repeated_id(tasks):
        raise EnvrigError(repeated)
    splits: dict[str, list[Task]] = {}
    for task in tasks:
        splits.setdefault(task.split, []).append(task)
    if env.training_split() not in splits:
        raise EnvrigError(
            f"none of the bridge's {len(tasks)} tasks is in the training split '{env.training_split()}'. "
            "Check its tasks(), and env.data."
        )
    return splits


def select_tasks(
    env: Environment, params: EnvParams, seeds: Sequence[int] = (0,), broken: Collection[str] = ()
) -> list[TaskRow]:
    """The training tasks of any seed, the dev tasks, and the held-out ones to score. Others replace the `broken`."""
    splits = _splits(env, params)
    pool = splits.pop(env.training_split())
    # Dev tasks come from the far end, so that they stay the same while env.train_tasks grows.
    spare = splits.pop(DEV, None) or pool[params.train_tasks :][::-1]
    dev = [task for task in spare[: params.dev_tasks] if task.id not in broken]  # the rest may be trained on
    training = {task.id: task for seed in seeds for task in training_sample(env, params, seed, broken)}.values()
    rows = [TaskRow.of(task, "training") for task in training]
    rows += [TaskRow.of(task, "dev", DEV) for task in dev]

    scored = params.eval_splits or sorted(splits)
    if not scored:
        raise EnvrigError(
            f"there is no held-out split to score beside the {len(pool)} tasks for training. "
            "Give the bridge one, or more tasks if none names a split; or set env.eval_splits: [dev]."
        )
    for split in dict.fromkeys(scored):
        if split == DEV and not dev:
            raise EnvrigError(
                f"no dev task is left of the {len(pool)} in the training split. "
                "Lower env.train_tasks, and keep env.dev_tasks above 0."
            )
        if split == DEV:
            continue
        if split not in splits:
            raise EnvrigError(f"env.eval_splits: '{split}' is no held-out split. {suggest(split, [*splits, DEV])}")
        sound = [task for task in splits[split] if task.id not in broken]
        rows += [TaskRow.of(task, "held-out") for task in sound[: params.eval_tasks]]
    return rows


def scored_tasks(rows: list[TaskRow], params: EnvParams) -> list[TaskRow]:
    dev = [row for row in rows if row.role == "dev"] if DEV in params.eval_splits else []
    return dev[: params.eval_tasks] + [row for row in rows if row.role == "held-out"]


def screen_tasks(run: RunOnNewEnvs, rows: Sequence[TaskRow], verifier: str) -> list[TaskRow]:
    """Before anything is spent: refuse a bridge that cannot reset, and mark the tasks that are broken."""
    jobs = [ScreenTaskJob(row.task, verifier) for row in rows]
    found = run(jobs)
    if any(soundness.error for soundness in found):
        found = run(jobs)  # so that a transient error costs no task; the others come from the journal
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
