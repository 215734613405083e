"""Change the promotions under their lock, and have them follow the reviews."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from envrig.experiment import layout
from envrig.experiment.rejections import rejected_episodes, rejected_source
from envrig.method.gate.promotions import Promotions
from envrig.params.file import load_params, set_params
from envrig.results.store.build import refresh_promotions

logger = logging.getLogger(__name__)


@contextmanager
def locked_promotions() -> Iterator[Promotions]:
    with FileLock(layout.lock("promotions")):
        barred = rejected_episodes(record=True)
        promotions = Promotions(layout.promotions_folder(), lambda bank: rejected_source(bank, barred))
        before = len(promotions.decisions)
        try:
            yield promotions
        finally:
            if len(promotions.decisions) > before and layout.STORE.is_file():
                refresh_promotions(layout.STORE, promotions.rows())


def withdraw_rejected() -> list[str]:
    """Undo the promotions that a review has overtaken. What that did is logged, and returned."""
    with locked_promotions() as promotions:
        undone = promotions.withdraw()
    said = [f"The promoted bank {each.previous} is withdrawn: {each.reason}." for each in undone]
    said += [f"The promoted bank is now {promotions.current or 'none'}."] if undone else []
    for line in said:
        logger.info("%s", line)
    return said


def replace_rejected_start_banks() -> list[str]:
    """Put the sound bank before it, or none, in the place of each start bank that a review has overtaken."""
    banks, said = dict(load_params(layout.PARAMS).start_banks), []
    with locked_promotions() as promotions:
        for number, folder in list(banks.items()):
            if wrapper_id := promotions.rejected_source(layout.home() / folder):
                del banks[number]
                if earlier := promotions.sound_before(Path(folder).name):
                    banks[number] = promotions.folder_of(earlier).relative_to(layout.home()).as_posix()
                now = banks.get(number, "the round before")
                said.append(
                    f"Round {number} starts from {now}: {folder} was mined from the rejected wrapper {wrapper_id}."
                )
    if said:
        set_params(layout.PARAMS, ["start_banks={}", *(f"start_banks.{key}={each}" for key, each in banks.items())])
    return said
