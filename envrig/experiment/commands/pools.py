"""An experiment's tasks and wrappers as a pool, for `envrig serve` and `envrig train`."""

from collections.abc import Sequence
from pathlib import Path

from envrig.core import Wrapper
from envrig.envs.serving.pool import pool_of
from envrig.experiment import layout
from envrig.experiment.reviews import load_decisions
from envrig.experiment.setup import Setup
from envrig.method.rows import Round
from envrig.method.tasks import training_sample, wrappable_tasks
from envrig.results.exports import stored_wrappers
from envrig.results.store.query import query_store


def experiment_pool(setup: Setup, files: Sequence[Path], originals: bool, at: Round | None = None) -> list[Wrapper]:
    """These files, or else each sound training task: in its accepted wrappers, or as it is if it has none."""
    has_store = layout.STORE.is_file()
    query = "SELECT task_id FROM tasks WHERE broken NOTNULL"
    broken = {task_id for (task_id,) in query_store(layout.STORE, query).rows} if has_store else set()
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
