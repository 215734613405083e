"""What `envrig audit` and `envrig promote` share: the dev tasks to judge a bank on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from envrig.core import Skill, Task
from envrig.experiment import layout
from envrig.experiment.command_run import command_run
from envrig.experiment.setup import Setup
from envrig.method.gate.pairs import PairedRollouts, SkillsByTask
from envrig.method.mine import bank_of
from envrig.method.retrieval import skills_by_task
from envrig.results.store.query import query_store


def dev_tasks(setup: Setup) -> list[Task]:
    """Without any that the last run learnt from, which a lower env.train_tasks would turn into dev tasks."""
    query = "SELECT task_id FROM tasks WHERE role = 'training'"
    mined = {task_id for (task_id,) in query_store(layout.STORE, query).rows} if layout.STORE.is_file() else set()
    rows = setup.screened([row for row in setup.select_tasks() if row.role == "dev" and row.task_id not in mined])
    return [row.task for row in rows if not row.broken]


def retrieved(setup: Setup, bank: Mapping[str, Skill], tasks: Sequence[Task]) -> SkillsByTask:
    return skills_by_task(bank_of(bank, setup.embed), tasks, setup.embed, setup.params.retrieval)


@contextmanager
def bench(setup: Setup, title: str) -> Iterator[PairedRollouts]:
    with command_run(setup, title, ["agent"]) as runner:
        yield PairedRollouts(runner, setup.rollout_config, setup.params.gate.rollouts)
