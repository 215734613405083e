"""The bank that an audit or the gate is to judge, and the dev tasks that it is judged on."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from envrig.core import Skill, Task
from envrig.experiment import layout
from envrig.experiment.commands.command_run import command_run
from envrig.experiment.rejections import refuse_if_rejected, rejected_episodes
from envrig.experiment.reviews import load_decisions
from envrig.experiment.setup import Setup
from envrig.method.gate.pairs import PairedRollouts, SkillsByTask
from envrig.method.retrieval import bank_of, fits_whole, skills_by_task
from envrig.params import RESHAPED
from envrig.results.banks import SETTINGS_FILE, copy_bank, read_bank, read_settings
from envrig.results.exports import write_skills
from envrig.results.store.query import last_round_in, query_store
from envrig.utils.errors import EnvrigError

logger = logging.getLogger(__name__)


def export_skills(store: Path, folder: Path, arm: str | None, seed: int | None) -> None:
    count = write_skills(store, folder, arm, seed, load_decisions(layout.reviews_path()), rejected_episodes())
    logger.info("Wrote %d skills to %s.", count, folder)


@contextmanager
def bank_folder(setup: Setup, given: Path | None) -> Iterator[Path]:
    """A copy of the user's folder, so that an edit cannot change what is measured, or else the latest bank."""
    barred = rejected_episodes()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "bank"
        if given is None:
            arm = RESHAPED if last_round_in(layout.STORE) else None
            write_skills(layout.STORE, folder, arm, barred=barred)
        else:
            read_bank(given)  # so that a fault is named in the user's own file
            copy_bank(given, folder)
            refuse_if_rejected(
                folder, barred, f"the bank in {given}", "Mine it again with `envrig run`, and export that."
            )
        if setup.roles["agent"].kind == "offline" and not any(each.data for each in read_bank(folder).values()):
            raise EnvrigError(
                "the offline agent cannot read skills that are words alone. Set agent.kind to one that can."
            )
        _warn_if_served_otherwise(setup, folder)
        yield folder


def _warn_if_served_otherwise(setup: Setup, folder: Path) -> None:
    served, skills = read_settings(folder), read_bank(folder).values()
    is_whole = fits_whole(skills, served.retrieval) and fits_whole(skills, setup.params.retrieval)
    if not is_whole and (served.retrieval, served.embedding) != (setup.params.retrieval, setup.params.embedding):
        logger.warning(
            "envrig.Bank would choose among these skills otherwise than params.yaml does here. To serve what is "
            "measured, put the same retrieval and embedding into the bank's %s.",
            SETTINGS_FILE,
        )


def dev_tasks(setup: Setup) -> list[Task]:
    """Without any that the last run learnt from, which a lower env.train_tasks would turn into dev tasks."""
    query = "SELECT task_id FROM tasks WHERE role = 'training'"
    mined = {task_id for (task_id,) in query_store(layout.STORE, query).rows} if layout.STORE.is_file() else set()
    rows = setup.screened([row for row in setup.select_tasks() if row.role == "dev" and row.task_id not in mined])
    return [row.task for row in rows if not row.broken]


def retrieved(setup: Setup, bank: Mapping[str, Skill], tasks: Sequence[Task]) -> SkillsByTask:
    in_order = dict(sorted(bank.items()))  # as in a run, and in a service
    return skills_by_task(bank_of(in_order, setup.embed), tasks, setup.embed, setup.params.retrieval)


@contextmanager
def paired_rollouts(setup: Setup, title: str) -> Iterator[PairedRollouts]:
    with command_run(setup, title, ["agent"]) as runner:
        yield PairedRollouts(runner, setup.rollout_config(), setup.params.gate.rollouts)
