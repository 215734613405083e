"""`envrig eval` and `envrig compare`."""

import json
import logging
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envrig.cli.options import AsJson, Overrides, Yes
from envrig.experiment import layout
from envrig.utils.errors import EnvrigError
from envrig.utils.masking import masked

if TYPE_CHECKING:
    from envrig.results.comparison import Comparison
    from envrig.results.scores import Scores

logger = logging.getLogger(__name__)
_EXIT_CODES: dict[str | None, int] = {"failed": 1, "undecided": 2}
_PAGE = layout.DATA / "comparison.html"


def eval_(
    name: Annotated[str, typer.Option(help="The name to keep it under.")],
    skills: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder of Agent Skills.")] = None,
    rollouts: Annotated[int, typer.Option(min=1, max=1000, help="Per task.")] = 1,
    settings: Overrides = None,
    yes: Yes = False,
) -> None:
    """Play the scored tasks and nothing else, and keep the result under a name."""
    from envrig.experiment.experiment import experiment_here

    print(experiment_here().evaluate(name, settings or (), skills=skills, rollouts=rollouts, yes=yes))
    logger.info("Kept as %s. Next: envrig compare OTHER %s, or envrig sql --with %s ...", name, name, name)


def compare(
    a: Annotated[str, typer.Argument(help="The name of an evaluation or a run, RUN:ARM, or a store's file.")],
    b: Annotated[str, typer.Argument(help="The one to judge. A run stands for its arm reshaped.")],
    fail_if_worse: Annotated[
        float | None,
        typer.Option(min=0, max=100, metavar="POINTS", help="Exit with 1 on a drop beyond noise, of at least so much."),
    ] = None,
    any_verifier: Annotated[bool, typer.Option("--any-verifier", help="Even if the environment has changed.")] = False,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help=f"For the page. Default: {_PAGE}.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare B with A on the tasks that they share, and write a page. Where it cannot decide, it exits with 2."""
    from envrig.results.comparison import Comparison

    try:
        with tempfile.TemporaryDirectory() as scratch:
            sides = [_scores(each, Path(scratch)) for each in (a, b)]
            found = Comparison(sides[0], sides[1], any_verifier, fail_if_worse or 0)
            gate = None if fail_if_worse is None else _gate(found, fail_if_worse)
            print(json.dumps(masked(found.to_dict() | {"gate": gate}), indent=2) if as_json else found, flush=True)
            _write_page(found, output)
    except Exception as error:  # or Python's exit code would read as a drop
        logger.error("%s", error, exc_info=not isinstance(error, EnvrigError | OSError))
        raise typer.Exit(_EXIT_CODES["undecided"]) from error
    raise typer.Exit(_EXIT_CODES.get(gate, 0))


def _gate(found: "Comparison", points: float) -> str:
    try:
        if not found.is_worse(points):
            return "passed"
    except EnvrigError as error:
        logger.error("%s", error)
        return "undecided"
    logger.error("the gate fails, on a drop of %.1f points.", -found.difference)
    return "failed"


def _write_page(found: "Comparison", output: Path | None) -> None:
    if not output and layout.PIPELINE.is_file():
        (output := _PAGE).unlink(missing_ok=True)  # ours, like the run's report
    try:
        if output:
            found.write_report(output)
            logger.info("Wrote %s", output)
    except (EnvrigError, OSError) as error:
        logger.warning("the page was not written: %s", error)  # which has no bearing on the gate


def _scores(given: str, scratch: Path) -> "Scores":
    from envrig.experiment.runs import fetch_store
    from envrig.results.scores import Scores

    if given.endswith(".duckdb"):
        return Scores.read(Path(given), Path(given).stem)
    layout.require_experiment(otherwise="name two stores' files")
    name, _, arm = given.partition(":")
    return Scores.read(fetch_store(name, scratch), given, arm or None)
