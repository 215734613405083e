"""The bank that `envrig audit` or `envrig promote` is to judge."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envrig.experiment import layout
from envrig.experiment.rejections import refuse_if_rejected, rejected_episodes
from envrig.experiment.setup import Setup
from envrig.results.banks import copy_bank, read_bank
from envrig.results.exports import write_skills
from envrig.results.store.query import last_round_in
from envrig.utils.errors import EnvrigError


@contextmanager
def bank_folder(setup: Setup, given: Path | None) -> Iterator[Path]:
    """A copy of the user's folder, so that an edit cannot change what is measured, or else the latest bank."""
    barred = rejected_episodes()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "bank"
        if given is None:
            arm = "reshaped" if last_round_in(layout.STORE) else None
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
        yield folder
