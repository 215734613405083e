"""What every stage has in common: the check that nothing has changed, the runner, and DVC's metrics."""

import json
import logging
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import polars as pl

from envrig.core import Task
from envrig.experiment import layout
from envrig.experiment.journal_files import open_journal, write_entries
from envrig.experiment.locking import exit_with_parent
from envrig.experiment.monitor import Monitor
from envrig.experiment.run_log import stage_log
from envrig.experiment.setup import Setup
from envrig.experiment.stage_costs import rollouts_left
from envrig.experiment.unfinished import Head, PlayedLog
from envrig.method.context import RoundContext, Stored
from envrig.method.roles import ROLES
from envrig.method.rows import CallRow, EpisodeRow, Round, SampleRow, TaskRow
from envrig.models.model import BRIDGE_ROLES
from envrig.params import Params
from envrig.params.file import load_params
from envrig.runner.inputs import edited_in_mid_run, journal_keys
from envrig.runner.journal import Journal
from envrig.runner.requests import entry_keys
from envrig.utils.errors import exit_on_error
from envrig.utils.identity import digest, source_digest
from envrig.utils.masking import masked_settings
from envrig.utils.parquet import read_rows, scan
from envrig.utils.textfiles import read_text

logger = logging.getLogger(__name__)
_TRANSPORT = ("base_url", "moved", "key_variable", "concurrency", "timeout", "retries")


class StageRun(Setup):
    """One stage in one round, for all seeds."""

    def __init__(self, name: str, params: Params) -> None:
        super().__init__(params)
        self.name = name
        self.number = 1

    @property
    def rounds(self) -> list[Round]:
        return [Round(seed, self.number) for seed in self.params.seeds]

    def in_round(self, number: int, name: str) -> Self:
        """A stage of a later round. It shares what this one has loaded, such as the embedding model."""
        later = copy(self)
        later.name, later.number, later.embed = name, number, self.embed
        return later

    def for_each_seed(self, work: Callable[[RoundContext], None], roles: Collection[str]) -> None:
        """Do the stage's work, which these roles take part in, and write out the model calls that it rested on."""
        if self.number == 1:
            self.require_unchanged({self.roles[key].name for key in roles})
        samples, requests = read_rows(layout.TRAINING_TASKS, SampleRow), []
        with open_journal() as journal, self._monitor(journal, len(samples) // len(self.rounds)) as progress:
            if self.number == 1:
                remove_other_rounds(layout.DATA / self.name, self.rounds)
            with self.runner(journal, roles, progress) as runner:
                runner.on_result = lambda row: journal.used.discard(row.key) if isinstance(row, EpisodeRow) else None
                # The journal has these by now. Only the built-in roles would list their checks by themselves.
                self.check_roles({*roles, *self.env_models}.difference(self.built_in), runner.ask)
                for at in self.rounds:
                    tasks = [row.task for row in samples if row.seed == at.seed]
                    work(context := RoundContext(self.name, at, self, runner, tasks, layout.round_folder))
                    context.charge(None)
                    context.write(CallRow, context.calls)
                    requests += [row.record.request for row in context.calls]
            at_work = [each for reader, each in self.revisions.items() if reader in roles or reader not in ROLES]
            keys = entry_keys(journal, requests).union(journal_keys(journal, at_work), journal.used)
            write_entries(journal, layout.round_folder(self.name, self.rounds[0]), keys)

    @cached_property
    def versions(self) -> dict[str, str]:
        """Those of the code and the bridge, on which every stage depends."""
        code = digest(source_digest("envrig"), source_digest("envrig.stages"), self.verifier)
        return {"code": code, "verifier": self.verifier}

    def stamp_of(self, name: str) -> str:
        """For each role of this name, the shared one first: its version, and on a second line its context."""
        lines = []
        for role in (self.roles[key] for key in self.keys_of(name)):
            seconds = name == "agent" and self.rollout_config(role.arm).max_seconds
            limit = f" within {seconds:g} s" if seconds else ""
            lines.append(f"{role.model.model if role.model else role.kind} {role.version}{limit}\n{role.context}\n")
        return "".join(lines)

    def require_unchanged(self, roles: Collection[str] = ROLES) -> None:
        """Since the stage `tasks`, or one run would hold the verdicts of two verifiers."""
        changed = [f"the {role}" for role in roles if read_text(layout.stamp(role)) != self.stamp_of(role)]
        if json.loads(read_text(layout.VERSIONS)) != self.versions:
            changed.append("the code of the bridge or of envrig")
        files = [path for revision in self.revisions.values() for path in revision.edited]
        if changed:
            raise edited_in_mid_run(", ".join(files) or changed[0], is_file=bool(files))

    @property
    def recorded_params(self) -> dict[str, Any]:
        """Without secrets, and without what cannot change a result or lies in the roles' contexts."""
        unused = set(BRIDGE_ROLES).difference(self.env_models)
        left_out = {"workers", "budget", "gate", "executor", "dask", "ignore_files", *unused}
        recorded = self.params.model_dump(mode="json", exclude=left_out)
        recorded |= self.params.model_dump(mode="json", include={"extra_arms"}, exclude_unset=True)
        arms = [each for each in recorded["extra_arms"] if isinstance(each, dict)]
        sections = [each[name] for each in (recorded, *arms) for name in (*ROLES, *BRIDGE_ROLES) if each.get(name)]
        for section in (recorded, *sections):
            if "llm" in section:
                section["llm"] = {key: value for key, value in section["llm"].items() if key not in _TRANSPORT}
            if "command" in section:  # a secret is known by the flag before it
                section["command"] = masked_settings({"": " ".join(section["command"])})[""].split()
        return masked_settings(recorded)

    def provenance(self, tasks: Sequence[TaskRow]) -> dict[str, Any]:
        """The row of `runs`."""
        return {
            "params": self.recorded_params,
            "envrig_version": version("envrig"),
            "code_version": self.versions["code"],
            "data_version": digest([row.task for row in tasks]),
            "model_version": "; ".join(f"{role}: {self.stamp_of(role).splitlines()[0]}" for role in ROLES),
            "verifier_version": self.versions["verifier"],
        }

    def _monitor(self, journal: Journal, training: int) -> Monitor:
        title = self.name if self.number == 1 else f"round {self.number}, {self.name}"
        expected = rollouts_left(self.params, self.name, self.number, training, len(self.scored_tasks()))
        run: dict[str, Any] = {"params": self.recorded_params, "verifier_version": self.verifier}
        run["model_version"] = f"agent: {self.stamp_of('agent').splitlines()[0]}"
        head = Head(stage=self.name, round=self.number, seeds=self.params.seeds, run=run)
        return Monitor(title, journal, self.budget, expected, PlayedLog(head))

    def scored_tasks(self) -> list[Task]:
        return [row.task for row in read_rows(layout.SCORED_TASKS, TaskRow)]

    def rows(self, kind: type[Stored], stage: str = "") -> pl.LazyFrame:
        """What a stage wrote in this round, over all seeds. By default, this stage."""
        folders = (layout.round_folder(stage or self.name, at) for at in self.rounds)
        return pl.concat(scan(folder / f"{kind.FILE}.parquet") for folder in folders)

    def outcome_counts(self) -> dict[str, int]:
        outcomes = self.rows(EpisodeRow).select("outcome").collect()["outcome"].to_list()
        return {"rollouts": len(outcomes), "successes": outcomes.count("success"), "errors": outcomes.count("error")}

    def write_metrics(self, metrics: Mapping[str, object]) -> None:
        self._write_for_dvc(layout.METRICS / f"{self.name}.json", json.dumps(metrics, indent=2) + "\n")

    def write_plot(self, name: str, frame: pl.DataFrame) -> None:
        self._write_for_dvc(layout.PLOTS / f"{name}.json", frame.write_json())

    def _write_for_dvc(self, path: Path, text: str) -> None:
        if self.number == 1:  # these files belong to the first round's stages
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


def remove_other_rounds(folder: Path, rounds: Sequence[Round]) -> None:
    """Of one stage's files. Open the journal first, which takes over what they paid for."""
    wanted = {layout.round_folder(folder.name, at) for at in rounds}
    for stale in set(folder.glob("seed-*/round-*")) - wanted:
        shutil.rmtree(stale)
        with suppress(OSError):
            stale.parent.rmdir()


def run_stage(name: str, work: Callable[[StageRun], None]) -> None:
    with exit_on_error():
        exit_with_parent()
        layout.require_experiment()
        with stage_log(name):
            logger.debug("the stage %s starts", name)
            work(StageRun(name, load_params(layout.PARAMS)))
