"""Which split each task belongs to."""

from dataclasses import replace

from envrig.core.interface import Environment, Task
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import seed_from

DEV = "dev"
HELD_OUT_SHARE = 0.3


def split_tasks(env: Environment, seed: int = 0, held_out_share: float = HELD_OUT_SHARE) -> list[Task]:
    """Every task, with a split. A hash of the id decides if no task has one, so a new task moves no other."""
    tasks, training = list(env.tasks()), env.training_split()
    _require_one_spelling([training, DEV, *(task.split for task in tasks)])
    share = 0 if any(task.split for task in tasks) else held_out_share

    def hashed(task: Task) -> Task:
        return replace(task, split="test" if seed_from(seed, task.group or task.id) < share * 2**32 else training)

    return [task if task.split else hashed(task) for task in tasks]


def _require_one_spelling(splits: list[str]) -> None:
    """Any unknown split is held out, so a typo would silently take a task out of training."""
    spellings: dict[str, str] = {}
    for split in splits:
        if (usual := spellings.setdefault(split.strip().casefold(), split)) != split:
            raise EnvrigError(f"a task's split is {split!r}, which would be another than {usual!r}. Spell them alike.")
