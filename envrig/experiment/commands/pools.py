"""An experiment's tasks and wrappers as a pool, for `envrig serve` and `envrig train`."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from envrig.core import Task, Wrapper
from envrig.envs.serving.pool import FixedPool, Pool, pool_of
from envrig.experiment import layout
from envrig.experiment.reviews import load_decisions
from envrig.experiment.setup import Setup
from envrig.method.rows import Round
from envrig.method.tasks import training_sample, wrappable_tasks
from envrig.method.train.curriculum import Curriculum
from envrig.method.train.served import CurriculumPool
from envrig.results.exports import stored_wrappers
from envrig.results.store.query import query_store
from envrig.utils.masking import masked

logger = logging.getLogger(__name__)


def experiment_pool(
    setup: Setup, files: Sequence[Path], originals: bool, at: Round | None = None, broken: Collection[str] = ()
) -> list[Wrapper]:
    """These files, or else each sound training task: in its accepted wrappers, or as it is if it has none."""
    has_store = layout.STORE.is_file()
    query = "SELECT task_id FROM tasks WHERE broken NOTNULL"
    broken = {*broken, *(task_id for (task_id,) in (query_store(layout.STORE, query).rows if has_store else ()))}
    with setup.make_env() as env:
        allowed = [task.id for task in wrappable_tasks(env, setup.params.env)]
        seeds = [at.seed] if at else setup.params.seeds
        drawn = [task.id for seed in seeds for task in training_sample(env, setup.params.env, seed, broken)]
    if files:
        return pool_of([Wrapper.load(file) for file in files], allowed)
    accepted = {}
    if has_store and not originals:
        decisions = load_decisions(layout.reviews_path())
        accepted = stored_wrappers(layout.STORE, ["accepted"], decisions, at, setup.params.review == "required")
    entries: list[Wrapper | str] = []
    for task_id in dict.fromkeys(drawn):
        entries += [each for each in accepted.values() if each.task_id == task_id] or [task_id]
    return pool_of(entries, allowed)


def served_pool(setup: Setup, files: Sequence[Path], originals: bool, group: int | None) -> Pool:
    """With a `group`, the curriculum of `envrig train`: that of the control, for the `originals`."""
    entries, max_steps = experiment_pool(setup, files, originals), setup.params.env.max_steps
    if not group:
        return FixedPool(entries, max_steps)
    logger.info("Each task adapts after every %d of its rollouts.", group)
    return CurriculumPool(Curriculum.of(entries, tasks_of(setup, entries), max_steps, wraps=not originals), group)


def tasks_of(setup: Setup, pool: Sequence[Wrapper]) -> list[Task]:
    with setup.make_env() as env:
        tasks = map(env.task, dict.fromkeys(str(entry.task_id) for entry in pool))
        return [replace(task, goal=masked(task.goal)) for task in tasks]  # a goal reaches the checkpoints
