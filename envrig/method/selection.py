"""Which tasks are for training, for tuning and for scoring."""

from collections import Counter

from envrig.core.interface import Environment, Task
from envrig.errors import EnvrigError, suggest
from envrig.identity import digest
from envrig.method.rows import TaskRow
from envrig.params import EnvParams

DEV = "dev"


def select_tasks(env: Environment, params: EnvParams) -> list[TaskRow]:
    """Training and dev tasks, and the held-out ones that are to be scored. The choice is the same for every seed."""
    tasks = sorted(env.tasks(), key=lambda task: digest(task.id))
    if repeated := [task_id for task_id, count in Counter(task.id for task in tasks).items() if count > 1]:
        raise EnvrigError(f"the bridge lists the task '{repeated[0]}' twice. Task ids must be unique across splits.")
    splits: dict[str, list[Task]] = {}
    for task in tasks:
        splits.setdefault(task.split, []).append(task)
    pool = splits.pop(env.training_split(), None)
    if not pool:
        raise EnvrigError(f"there are no tasks in the training split '{env.training_split()}'. Check env.data.")
    if DEV in splits:
        raise EnvrigError(f"the bridge has a split named '{DEV}', which envrig uses for its tuning tasks. Rename it.")
    # Dev tasks come from the far end, so that they stay the same while env.train_tasks grows.
    training, dev = pool[: params.train_tasks], pool[params.train_tasks :][::-1][: params.dev_tasks]
    rows = [TaskRow(task.id, task.split, "training", task.goal, task.version) for task in training]
    rows += [TaskRow(task.id, DEV, "dev", task.goal, task.version) for task in dev]

    scored = params.eval_splits or sorted(splits)
    if not scored:
        raise EnvrigError("there is no held-out split to score. Add one under env.data, or set env.eval_splits: [dev].")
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
        rows += [TaskRow(t.id, split, "held-out", t.goal, t.version) for t in splits[split][: params.eval_tasks]]
    return rows


def scored_tasks(rows: list[TaskRow], params: EnvParams) -> list[TaskRow]:
    dev = [row for row in rows if row.role == "dev"] if DEV in params.eval_splits else []
    return dev[: params.eval_tasks] + [row for row in rows if row.role == "held-out"]
