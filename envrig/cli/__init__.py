"""The `envrig` command. Each subcommand imports what it needs, so that --help is quick."""

import logging
import os
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envrig.cli.evaluate import compare, eval_
from envrig.cli.export import export
from envrig.cli.options import AsJson, Bank, CurrentStore, Folder, Overrides, Pool, Settings, Store, Yes
from envrig.experiment import layout
from envrig.experiment.presets import PRESETS, preset_named
from envrig.utils.errors import exit_on_error, require_extra
from envrig.utils.logging import log_to_stderr
from envrig.utils.startup import tune_gc

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    from envrig.experiment.experiment import Experiment
    from envrig.experiment.setup import Setup

app = typer.Typer(
    help="Find where an agent fails, drill that, and measure the gain on held-out tasks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(export, name="export")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def init(
    folder: Folder,
    preset: Annotated[
        str,
        typer.Option(metavar="NAME", help=f"One of: {', '.join(PRESETS)}."),
    ] = "offline",
) -> None:
    """Make a new experiment folder, with git and DVC set up."""
    from envrig.experiment.create import create_experiment

    chosen = preset_named(preset)
    create_experiment(folder, chosen)
    logger.info("Created %s\n%s", folder.resolve(), chosen.next_steps)


@app.command()
def run(
    settings: Settings = None,
    name: Annotated[str | None, typer.Option(help="The name to keep the run under. Default: run1, run2, ...")] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Print what the run would cost. It writes no file, and no -S.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Run what is out of date, print the results, and keep the run as a DVC experiment."""
    from envrig.results.summary import print_summary

    if estimate:
        print(_experiment().estimate(settings or ()))
        return
    kept = _experiment().run(settings or (), name=name, yes=yes).name
    print_summary(layout.STORE)
    logger.info("\nKept as %s. Query it later with: envrig sql --with %s ...", kept, kept)


app.command("eval")(eval_)
app.command()(compare)


@app.command()
def status(as_json: AsJson = False) -> None:
    """Say how far the present or the last run has come, and what it has spent."""
    from envrig.experiment.status import read_statuses

    layout.require_experiment()
    found = read_statuses()
    print(found[0].model_dump_json(indent=2) if as_json else "\n".join(each.described() for each in found))


@app.command()
def scale(
    sizes: Annotated[list[int] | None, typer.Argument(min=1, help="Default: 3 6 12 25 50 100 300.")] = None,
    settings: Settings = None,
    output: Annotated[Path, typer.Option(metavar="DIR", help="For the plot and its numbers.")] = Path("scaling"),
    yes: Yes = False,
) -> None:
    """Run the experiment at several numbers of training tasks, and plot success against tasks and rollouts."""
    from envrig.cli.output import print_findings
    from envrig.experiment.commands.scale import scale as run_sizes

    layout.require_experiment()
    print_findings(*run_sizes(sizes or (3, 6, 12, 25, 50, 100, 300), settings or (), output, yes))


@app.command()
def sql(
    query: str,
    store: CurrentStore = None,
    runs: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="NAME", help="Attach a run or an eval, for NAME.episodes and so on."),
    ] = None,
    output: Annotated[Format, typer.Option("--format", help="csv has a header row.")] = Format.table,
) -> None:
    """Query the store, read-only."""
    from envrig.experiment.runs import fetch_store
    from envrig.results import tables as formats
    from envrig.results.store.query import query_store

    with tempfile.TemporaryDirectory() as scratch, _store_or_current(store) as main:
        attached = {name: fetch_store(name, Path(scratch)) for name in dict.fromkeys(runs or ())}
        answer = query_store(None if attached and not (store or main.exists()) else main, query, attached)
    {"table": formats.print_table, "csv": formats.print_csv, "json": formats.print_json}[output](answer)


@app.command()
def check(
    bridge: Annotated[str, typer.Argument(help="An installed bridge, or module:name.")],
    settings: Overrides = None,
    spend: Annotated[
        bool, typer.Option("--spend", help="Call the bridge's user or judge. Otherwise a stand-in plays the user.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Test that a bridge keeps its contract, and list its broken tasks. This plays it, so never a live system."""
    from envrig.cli.output import print_report
    from envrig.experiment.commands.check import check_bridge
    from envrig.params.file import params_with_overrides

    report = check_bridge(params_with_overrides(layout.PARAMS, settings or (), bridge), spend)
    print_report(report, as_json)
    raise typer.Exit(0 if report.passed else 1)


@app.command()
def setup(bridge: str) -> None:
    """Install what a bridge needs beside envrig, once for this machine."""
    from envrig.core.registry import bridge_class

    logger.info("%s", bridge_class(bridge).set_up())


@app.command("try")
def try_(
    file: Annotated[Path, typer.Argument(metavar="WRAPPER.json")],
    rollouts: Annotated[int | None, typer.Option(min=0, max=100_000, help="0 runs the free checks alone.")] = None,
    settings: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Check a wrapper for free, roll it out, and show what it changed. A refusal exits with 1."""
    from envrig.cli.output import print_tried
    from envrig.experiment.commands.try_wrapper import try_wrapper

    tried = try_wrapper(_setup(settings), file, rollouts)
    print_tried(tried, as_json)
    raise typer.Exit(int(tried.refused))


@app.command()
def review(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: all that wait.")] = None,
    approve: Annotated[list[str] | None, typer.Option(metavar="ID", help="Approve this one.")] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="ID", help="Reject this one.")] = None,
    approve_rest: Annotated[bool, typer.Option("--approve-rest", help="Approve all that still wait.")] = False,
    note: Annotated[str, typer.Option(help="Kept with these decisions.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Include those that the objective rejected.")] = False,
) -> None:
    """Show each wrapper with its evidence, and record approve or reject: by flags, or at a prompt."""
    from envrig.cli.review import go_through, prompt
    from envrig.experiment.commands import review as reviewing

    layout.require_experiment()
    rows = reviewing.reviewable()
    if approve or reject or approve_rest:
        approved = reviewing.named(rows, approve or ()) + (reviewing.waiting(rows, everything) if approve_rest else [])
        reviewing.record(approved, reviewing.named(rows, reject or ()), note)
    else:
        chosen = reviewing.named(rows, ids) if ids else reviewing.waiting(rows, everything)
        go_through(chosen, prompt if sys.stdin.isatty() else None)
    logger.info("%s wrappers wait for a decision.", len(reviewing.waiting(rows, everything)))


@app.command("import")
def import_(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="[PATH]...", help="Files, or folders of them.")] = None,
    store: Annotated[Path | None, typer.Option(metavar="FILE", help="A store outside any experiment.")] = None,
    verdicts: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Outcomes that the logs lack.")] = None,
    success_at: Annotated[
        float | None, typer.Option(metavar="N", help="The least reward that is a success, on any scale.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Take all imports out of the store instead.")] = False,
) -> None:
    """Add an agent's logs to the store, or EnvHarness's checkpoints, traces and skill banks."""
    from envrig.cli.import_logs import forget_all, import_files

    if store is None:
        layout.require_experiment(otherwise="name a store with --store FILE")
    if forget and (paths or verdicts):
        raise typer.BadParameter("it takes no logs or verdicts. Import them afterwards.", param_hint="--forget")
    if forget:
        forget_all(store or layout.STORE)
    elif not import_files(paths or [], store or layout.STORE, verdicts, success_at):
        raise typer.Exit(1)


@app.command()
def diagnose(
    store: Store = layout.STORE,
    guards: Annotated[Path, typer.Option(metavar="DIR", help="Where the proposed guards go.")] = Path("guards"),
    judge: Annotated[bool, typer.Option("--judge", help="Have the designer's model give missing verdicts.")] = False,
    settings: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Rank the ways in which the imported episodes fail, propose a guard for each, and mine skills."""
    from envrig.cli.output import print_diagnosis
    from envrig.experiment.commands.diagnose import diagnose_store

    print_diagnosis(diagnose_store(store, guards, settings or (), judge), as_json)


@app.command()
def report(
    store: CurrentStore = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: report.html, in this folder.")] = None,
) -> None:
    """Write the results as one HTML file that works offline."""
    from envrig.results.report.page import export_report

    with _store_or_current(store) as read:
        export_report(read, output := output or Path("report.html"))
    print(output)


@app.command()
def audit(
    bank: Bank = None,
    output: Annotated[Path, typer.Option(metavar="DIR", help="For the bank without harmful skills.")] = Path("pruned"),
    estimate: Annotated[bool, typer.Option("--estimate", help="Count the rollouts, and spend nothing.")] = False,
    settings: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Test each skill by switching it off on the dev tasks that retrieve it."""
    from envrig.cli.output import print_effects
    from envrig.experiment.commands.audit import audit_bank

    experiment = _experiment()
    if estimate:
        print_effects(audit_bank(_setup(settings), bank, output, estimate), as_json)
    else:
        print_effects(experiment.audit(bank, output, settings or ()), as_json)


@app.command()
def promote(
    bank: Bank = None,
    back: Annotated[bool, typer.Option("--back", help="Undo the latest promotion.")] = False,
    settings: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Make a bank the current one, if it wins more dev tasks at a fair cost and is no less safe."""
    from envrig.cli.output import print_decision
    from envrig.experiment.commands.promote import go_back

    experiment = _experiment()
    if back and bank:
        raise typer.BadParameter("--back takes no bank.")
    print_decision(go_back() if back else experiment.promote(bank, settings or ()), as_json)


@app.command()
def train(
    files: Pool = None,
    model: Annotated[str | None, typer.Option(help="A hub name or a folder. Default: the small policy.")] = None,
    steps: Annotated[int, typer.Option(min=1, max=1_000_000, help="Optimiser steps, for each arm and seed.")] = 40,
    batch: Annotated[int, typer.Option(min=1, max=10_000, help="Tasks in a step.")] = 8,
    group: Annotated[int, typer.Option(min=2, max=10_000, help="Rollouts of each.")] = 8,
    learning_rate: Annotated[float | None, typer.Option(min=1e-12, max=1000, help="Default: fits the policy.")] = None,
    score_every: Annotated[int | None, typer.Option(min=1, metavar="STEPS", help="Default: a quarter of them.")] = None,
    lora_rank: Annotated[int, typer.Option(min=0, max=1024, help="For a model. 0 trains all weights.")] = 16,
    temperature: Annotated[float, typer.Option(min=0.01, max=100, help="Of a model's rollouts in training.")] = 1,
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="Episodes that a model plays together.")] = 64,
    output: Annotated[Path, typer.Option(metavar="DIR", help="For the curves and any models.")] = Path("training"),
    settings: Overrides = None,
) -> None:
    """Train by GRPO with wrappers and without, and compare the two. The same command resumes."""
    from envrig.cli.output import print_findings
    from envrig.experiment.commands import train as training
    from envrig.method.train.config import Schedule, Tuning

    layout.require_experiment()
    tuning = Tuning(model, lora_rank, concurrency, temperature) if model else None
    rate = learning_rate or (tuning.learning_rate if tuning else 1)
    schedule = Schedule(steps, batch, group, rate, score_every or -(-steps // 4))
    print_findings(*training.train(_setup(settings).params, files or (), schedule, tuning, output))


@app.command()
def serve(
    files: Pool = None,
    settings: Overrides = None,
    originals: Annotated[bool, typer.Option("--originals", help="Serve the training tasks unwrapped.")] = False,
    host: Annotated[str, typer.Option(help="There is no login: whoever reaches this can play.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    sessions: Annotated[int, typer.Option(min=1, help="The most episodes at once.")] = 64,
    curriculum: Annotated[
        int | None, typer.Option(min=2, max=10_000, metavar="GROUP", help="Adapt each task after so many rollouts.")
    ] = None,
) -> None:
    """Offer wrapped tasks as an OpenEnv server."""
    from envrig.experiment.commands.pools import served_pool

    require_extra("openenv", "envrig serve")
    setup = _setup(settings)
    pool = served_pool(setup, files or (), originals, curriculum)
    from envrig.envs.serving.openenv_server import serve_pool

    serve_pool(setup.make_linked_env, pool, host, port, sessions, lambda url: print(url, flush=True))


@app.command()
def flow(yes: Yes = False) -> None:
    """Run the stages as the tasks of a Prefect flow."""
    from envrig.experiment.run import confirm_first_spending

    layout.require_experiment()
    confirm_first_spending(yes)
    # Prefect reads its telemetry switches on import, so the flow gets a process of its own.
    quiet = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    sys.exit(subprocess.run([sys.executable, "-m", "envrig.flows.pipeline"], env=quiet | dict(os.environ)).returncode)


def _store_or_current(store: Path | None) -> AbstractContextManager[Path]:
    if store or not layout.PLAYED.exists():
        return nullcontext(store or layout.STORE)
    from envrig.experiment.unfinished import current_store

    return current_store()


def _experiment() -> "Experiment":
    from envrig.experiment.experiment import experiment_here

    return experiment_here()


def _setup(settings: list[str] | None) -> "Setup":
    from envrig.experiment.setup import Setup
    from envrig.params.file import params_with_overrides

    return Setup(params_with_overrides(layout.PARAMS, settings or ()))


def main() -> None:
    if sys.platform == "win32":
        sys.exit("envrig: its workers need Linux or macOS. On Windows, install and run it in WSL.")
    tune_gc()
    log_to_stderr()
    sys.path.insert(0, "")  # the stages find a user's modules in this folder, and so must every command
    with exit_on_error():
        app()
