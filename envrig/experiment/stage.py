"""What every stage has in common: params, the runner, and files laid out by seed and round."""

import json
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar

import polars as pl

from envrig.core import Task
from envrig.experiment import layout
from envrig.experiment.journal_files import open_journal, write_entries
from envrig.experiment.locking import exit_with_parent
from envrig.experiment.setup import Setup
from envrig.method.mine import bank_of
from envrig.method.retrieval import skills_by_task
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import CallRow, EpisodeRow, Round, SampleRow, SkillRow, TaskRow
from envrig.method.steps import StepRow, step_rows
from envrig.params import Params
from envrig.params.file import load_params
from envrig.runner.inputs import edited_in_mid_run, journal_keys
from envrig.runner.progress import Progress
from envrig.runner.runner import Runner
from envrig.utils.errors import exit_on_error
from envrig.utils.identity import digest, source_digest
from envrig.utils.masking import masked_settings
from envrig.utils.parquet import read_rows, scan, write_rows
from envrig.utils.textfiles import read_text

_ROLES_AT_WORK = {
    "baseline": ["agent"],
    "cluster": ["designer"],
    "generate": ["designer"],
    "validate": ["agent", "designer"],
    "control": ["agent"],
    "mine": ["miner"],
    "evaluate": ["agent"],
}


class Filed(Protocol):
    FILE: ClassVar[Any]


Row = TypeVar("Row", bound=Filed)


class StageRun(Setup):
    """One stage in one round, for all seeds."""

    def __init__(self, name: str, params: Params) -> None:
        super().__init__(params)
        self.name = name
        self.number = 1
        self._calls: list[CallRow] = []

    @property
    def rounds(self) -> list[Round]:
        return [Round(seed, self.number) for seed in self.params.seeds]

    def in_round(self, number: int, name: str) -> Self:
        """A stage of a later round. It shares what this one has loaded, such as the embedding model."""
        later = copy(self)
        later.name, later.number, later.embed = name, number, self.embed
        return later

    @cached_property
    def versions(self) -> dict[str, str]:
        """Those of the code and the bridge, on which every stage depends."""
        code = digest(source_digest("envrig"), source_digest("envrig.stages"), self.verifier)
        return {"code": code, "verifier": self.verifier}

    def stamp_of(self, name: str) -> str:
        """A role's version, and on a second line its context."""
        role = self.roles[name]
        limit = (
            f" within {self.rollout_config.max_seconds:g} s"
            if name == "agent" and self.rollout_config.max_seconds
            else ""
        )
        return f"{role.voice.model if role.voice else role.kind} {role.version}{limit}\n{role.context}\n"

    @property
    def recorded_params(self) -> dict[str, Any]:
        """Without secrets, and without what cannot change a result or lies in the roles' contexts."""
        transport = {"base_url", "moved", "key_variable", "concurrency", "timeout", "retries"}
        left_out: dict[str, Any] = dict.fromkeys(
            ("workers", "budget", "gate", "executor", "dask", "ignore_files"), True
        )
        left_out |= {"llm": transport} | {role: {"llm": transport} for role in self.roles}
        recorded = self.params.model_dump(mode="json", exclude=left_out)
        recorded["agent"]["command"] = masked_settings({"": " ".join(recorded["agent"]["command"])})[""].split()
        return masked_settings(recorded)

    def require_unchanged(self) -> None:
        """Since the stage `tasks`, or one run would hold the verdicts of two verifiers."""
        roles = _ROLES_AT_WORK.get(self.name, self.roles)
        changed = [f"the {role}" for role in roles if read_text(layout.stamp(role)) != self.stamp_of(role)]
        if json.loads(read_text(layout.VERSIONS)) != self.versions:
            changed.append("the code of the bridge or of envrig")
        files = [path for revision in self.revisions.values() for path in revision.edited]
        if changed:
            raise edited_in_mid_run(", ".join(files) or changed[0], is_file=bool(files))

    def tasks(self, at: Round) -> list[Task]:
        """Those that this seed trains on."""
        return [row.task for row in read_rows(layout.TRAINING_TASKS, SampleRow) if row.seed == at.seed]

    def scored_tasks(self) -> list[Task]:
        return [row.task for row in read_rows(layout.SCORED_TASKS, TaskRow)]

    def baseline(self, at: Round, arm: str) -> list[EpisodeRow]:
        """All arms share the first round's."""
        return [row for row in self.read("baseline", at, EpisodeRow) if row.arm in (None, arm)]

    def bank(self, at: Round, arm: str) -> list[SkillRow]:
        return [row for row in self.read("mine", at, SkillRow) if row.arm == arm]

    def bank_before(self, at: Round, arm: str) -> list[SkillRow]:
        if arm == "reshaped" and at.number in self.start_banks:
            return bank_of(self.start_banks[at.number], self.embed)
        return self.bank(Round(at.seed, at.number - 1), arm) if at.number > 1 else []

    def agent(self, at: Round, arm: str, tasks: Sequence[Task]) -> ArmAgent:
        """The arm's agent as it enters the round."""
        skills = skills_by_task(self.bank_before(at, arm), tasks, self.embed, self.params.retrieval)
        return ArmAgent(self.rollout_config, at, arm, skills, {task.id: digest(task) for task in tasks})

    def for_each_round(self, work: Callable[[Runner, Round], None]) -> None:
        """Do the stage's work on the one runner, and file the model calls that each round rested on."""
        title = self.name if self.number == 1 else f"round {self.number}, {self.name}"
        roles = _ROLES_AT_WORK[self.name]
        with open_journal() as journal, Progress(title) as progress:
            if self.number == 1:
                remove_other_rounds(layout.DATA / self.name, self.rounds)
            with self.runner(journal, roles, progress) as runner:
                runner.on_result = lambda row: journal.used.discard(row.key) if isinstance(row, EpisodeRow) else None
                for at in self.rounds:
                    self._calls = []
                    work(runner, at)
                    self.bill(runner, at, None)
                    self.write(at, CallRow, self._calls)
            at_work = [each for reader, each in self.revisions.items() if reader in roles or reader not in self.roles]
            folder = layout.round_folder(self.name, self.params.seeds[0], self.number)
            write_entries(journal, folder, journal.used.union(journal_keys(journal, at_work)))

    def bill(self, runner: Runner, at: Round, arm: str | None) -> None:
        """Put the model calls since the last bill down to this arm."""
        place = self.name, at.seed, at.number
        self._calls += [CallRow(c.reply.call_id, *place, c.reply.tokens, c, arm) for c in runner.take_calls()]

    def path(self, stage: str, at: Round, kind: type[Filed]) -> Path:
        return layout.round_folder(stage, at.seed, at.number) / f"{kind.FILE}.parquet"

    def read(self, stage: str, at: Round, kind: type[Row]) -> list[Row]:
        return read_rows(self.path(stage, at, kind), kind)

    def write(self, at: Round, kind: type[Row], rows: Iterable[Row]) -> None:
        write_rows(self.path(self.name, at, kind), kind, rows)

    def write_episodes(self, at: Round, rows: Sequence[EpisodeRow]) -> None:
        self.write(at, EpisodeRow, rows)
        self.write(at, StepRow, (step for row in rows for step in step_rows(row.record)))

    def written(self, kind: type[Filed]) -> pl.LazyFrame:
        """What this stage wrote, over all seeds."""
        return pl.concat(scan(self.path(self.name, at, kind)) for at in self.rounds)

    def write_metrics(self, metrics: Mapping[str, object]) -> None:
        self._write_for_dvc(layout.METRICS / f"{self.name}.json", json.dumps(metrics, indent=2) + "\n")

    def write_plot(self, name: str, frame: pl.DataFrame) -> None:
        self._write_for_dvc(layout.PLOTS / f"{name}.json", frame.write_json())

    def outcome_counts(self) -> dict[str, int]:
        outcomes = self.written(EpisodeRow).select("outcome").collect()["outcome"].to_list()
        return {"rollouts": len(outcomes), "successes": outcomes.count("success"), "errors": outcomes.count("error")}

    def _write_for_dvc(self, path: Path, text: str) -> None:
        if self.number == 1:  # these files belong to the first round's stages
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


def remove_other_rounds(folder: Path, rounds: Sequence[Round]) -> None:
    """Of one stage's files. Open the journal first, which takes over what they paid for."""
    wanted = {layout.round_folder(folder.name, at.seed, at.number) for at in rounds}
    for stale in set(folder.glob("seed-*/round-*")) - wanted:
        shutil.rmtree(stale)
        with suppress(OSError):
            stale.parent.rmdir()


def run_stage(name: str, work: Callable[[StageRun], None]) -> None:
    with exit_on_error():
        exit_with_parent()
        layout.require_experiment()
        run = StageRun(name, load_params(layout.PARAMS))
        if name != "tasks":
            run.require_unchanged()
        work(run)
