"""Where things lie in an experiment folder. Paths are relative to it.

A user's code opens its files relative to that folder too, so whatever runs such code does so in a process that works
there: a stage, the CLI, or one that `Experiment` starts.
"""

import os
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from envrig.utils.errors import EnvrigError

if TYPE_CHECKING:  # `envrig --help` imports this module
    from envrig.method.rows import Round

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
PROMPTS = Path("prompts")
DATA = Path("data")
STORE = DATA / "envrig.duckdb"
TRAINING_TASKS = DATA / "tasks" / "training.parquet"
SCORED_TASKS = DATA / "tasks" / "scored.parquet"
ALL_TASKS = DATA / "tasks" / "all.parquet"
VERSIONS = DATA / "tasks" / "versions.json"
RETRIES = DATA / "retries"
# These two lie in the one lasting output that every dvc.yaml has, and whose stage always runs.
COMMANDS = RETRIES / "commands"
REST_OF_JOURNAL = RETRIES / "journal"
LATER_ROUNDS = DATA / "rounds"
ROUND_COUNT = LATER_ROUNDS / "count.txt"  # how many were played, the first included
NAMED_RUNS = Path("named-runs")  # outside data/, since git has to see DVC's files there
REPORT = DATA / "report.html"
METRICS = DATA / "metrics"
PLOTS = DATA / "plots"
RUN_STATUS, COMMAND_STATUS = (Path(".envrig") / f"{name}-status.json" for name in ("run", "command"))
PLAYED = Path(".envrig") / "played.jsonl"  # only while a run has not finished

PLAYING_STAGES = ("baseline", "validate", "control", "mine", "evaluate")
PAYING_STAGES = ("baseline", "cluster", "generate", "validate", "control", "mine", "evaluate")
OUTPUTS = (
    *(DATA / name for name in ("tasks", *PAYING_STAGES, "envrig.imports")),
    *(RETRIES, LATER_ROUNDS, METRICS, PLOTS, STORE, REPORT, NAMED_RUNS, Path("dvc.lock")),
)
JOURNAL_COPY: ContextVar[Path | None] = ContextVar("journal", default=None)  # for work that must change no file


def home() -> Path:
    """The user's own folder, also when `dvc exp run --temp` runs a stage in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", "."))


def round_folder(stage: str, at: "Round") -> Path:
    """DVC gives each output one owner, so what a stage writes in later rounds lies under that of `rounds`."""
    return (DATA if at.number == 1 else LATER_ROUNDS) / stage / f"seed-{at.seed}" / f"round-{at.number}"


def stage_files(stage: str, name: str, under: Sequence[Path] = (DATA, LATER_ROUNDS)) -> list[Path]:
    """A stage's Parquet files of this name, of all seeds and rounds. The stage may be `*`."""
    return [file for folder in under for file in sorted(folder.glob(f"{stage}/seed-*/round-*/{name}.parquet"))]


def command_files(name: str) -> list[Path]:
    """The Parquet files of this name from commands such as `audit`."""
    return sorted(COMMANDS.glob(f"*/{name}.parquet"))


def named_store(name: str) -> Path:
    return NAMED_RUNS / f"{name}.duckdb"


def stamp(name: str) -> Path:
    """Changes with something that DVC cannot see, such as a role's code, model, sampling and prompts."""
    return DATA / "tasks" / f"{name}.txt"


def reviews_path() -> Path:
    return home() / "reviews.json"


def promotions_folder() -> Path:
    return home() / "promotions"


def lock(name: str) -> Path:
    return home() / ".envrig" / f"{name}.lock"


def logs_folder() -> Path:
    return home() / ".envrig" / "logs"


def journal_path() -> Path:
    return JOURNAL_COPY.get() or home() / ".envrig" / "journal.sqlite"


def embedding_cache() -> Path:
    return Path(os.environ.get("ENVRIG_EMBEDDING_CACHE") or home() / ".envrig" / "embeddings.sqlite")


def require_experiment(folder: Path = Path(), otherwise: str = "make one with `envrig init DIR`") -> None:
    if not ((folder / PARAMS).is_file() and (folder / PIPELINE).is_file()):
        raise EnvrigError(
            f"{folder.absolute()} is no experiment: it lacks {PARAMS} or {PIPELINE}. "
            f"Change to an experiment's folder, or {otherwise}."
        )
