"""`envrig export`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from envrig.cli.options import Folder, Store
from envrig.experiment import layout

logger = logging.getLogger(__name__)
export = typer.Typer(help="Write things from the store to files.", no_args_is_help=True, rich_markup_mode=None)


@export.command()
def skills(
    folder: Folder,
    store: Store = layout.STORE,
    arm: Annotated[str | None, typer.Option(help="Default: reshaped, or else those mined from logs.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: the lowest.")] = None,
) -> None:
    """Write a bank as Agent Skills folders, and as one block for a prompt."""
    from envrig.experiment.commands.banks import export_skills

    export_skills(store, folder, arm, seed)


@export.command()
def episodes(
    folder: Folder,
    store: Store = layout.STORE,
    stage: Annotated[str | None, typer.Option(help="Only those of this stage, such as import.")] = None,
) -> None:
    """Write each episode as an ATIF file."""
    from envrig.logs.exporting.atif import write_episodes

    logger.info("Wrote %s episodes to %s.", write_episodes(store, folder, stage), folder)


@export.command()
def wins(file: Annotated[Path, typer.Argument(metavar="FILE.jsonl")], store: Store = layout.STORE) -> None:
    """Write the wins on training tasks and in logs as chats, for fine-tuning."""
    from envrig.experiment.reviews import load_decisions
    from envrig.logs.exporting.chats import write_wins

    logger.info("Wrote %s wins to %s.", write_wins(store, file, load_decisions(layout.reviews_path())), file)


@export.command()
def wrappers(folder: Folder, store: Store = layout.STORE) -> None:
    """Write each accepted or imported wrapper that no reviewer has rejected to DIR/ID.json."""
    from envrig.experiment.reviews import load_decisions
    from envrig.results.exports import write_wrappers

    count = write_wrappers(store, folder, load_decisions(layout.reviews_path()))
    logger.info("Wrote %s wrappers to %s.", count, folder)


@export.command()
def guards(folder: Folder, store: Store = layout.STORE) -> None:
    """Write each Contract that is fit to guard a live agent, and none that only makes a task harder."""
    from envrig.experiment.reviews import load_decisions
    from envrig.logs.exporting.guards import write_guards

    written, left_out = write_guards(store, folder, load_decisions(layout.reviews_path()))
    why = f" Left out {left_out} Contracts that would disturb a win, catch no loss, or need the environment's state."
    logger.info("Wrote %s guards to %s.%s", written, folder, why * bool(left_out))


@export.command()
def predictions(folder: Folder, store: Store = layout.STORE) -> None:
    """Write the scored episodes' answers in their benchmark's own format, a file per arm, seed and round."""
    from envrig.results.exports import write_predictions

    print(*write_predictions(store, folder), sep="\n")
