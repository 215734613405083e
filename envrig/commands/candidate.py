"""The bank that `envrig audit` or `envrig promote` is to judge."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envrig.errors import EnvrigError
from envrig.experiment import layout
from envrig.experiment.reviews import load_decisions
from envrig.experiment.setup import Setup
from envrig.exporting.skills import write_skills
from envrig.store.banks import read_bank
from envrig.store.query import last_round_in


@contextmanager
def bank_folder(setup: Setup, given: Path | None) -> Iterator[Path]:
    """The user's folder, or else the experiment's latest bank, as it would be exported."""
    with tempfile.TemporaryDirectory() as scratch:
        if given is None:
            arm = "reshaped" if last_round_in(layout.STORE) else None
            write_skills(layout.STORE, Path(scratch), arm, decisions=load_decisions(layout.reviews_path()))
        if setup.roles["agent"].kind == "offline" and not any(
            each.data for each in read_bank(given or Path(scratch)).values()
        ):
            raise EnvrigError(
                "the offline agent cannot read skills that are words alone. Set agent.kind to one that can."
            )
        yield given or Path(scratch)
