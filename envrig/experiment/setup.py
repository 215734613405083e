"""From params to the things that a run works with."""

import math
import os
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

from envrig.core import Environment, Skill, wrap
from envrig.experiment import layout
from envrig.experiment.bridges import bridge_version, data_path, factory, own_files, versioned
from envrig.experiment.journal_files import open_journal
from envrig.experiment.rejections import read_start_banks
from envrig.experiment.tariffs import tariffs
from envrig.method.embedding import Embed, Embedder
from envrig.method.objectives.band import Band
from envrig.method.objectives.signal import Signal
from envrig.method.objectives.trial import Objective
from envrig.method.objectives.weakness import Weakness
from envrig.method.protocols import Link
from envrig.method.roles import Role, RoleName
from envrig.method.rollouts import RolloutConfig
from envrig.method.rows import TaskRow
from envrig.method.screening import screen_tasks
from envrig.method.tasks import select_tasks, training_sample
from envrig.models.chat import ModelConfig
from envrig.models.endpoints import first_address
from envrig.models.templates import load_prompts
from envrig.params import EnvParams, LlmParams, Params
from envrig.runner.budget import Budget, Endpoint
from envrig.runner.file_audit import env_reader
from envrig.runner.gateway import ModelAccess
from envrig.runner.inputs import Inputs, Revision, current_revision
from envrig.runner.jobs import Job
from envrig.runner.journal import Journal
from envrig.runner.local_files import LocalFiles
from envrig.runner.process import Executor, LocalExecutor
from envrig.runner.progress import Progress
from envrig.runner.runner import Runner
from envrig.utils.errors import EnvrigError, require_extra
from envrig.utils.identity import digest, source_digest
from envrig.utils.masking import learn_secrets, masked

# Where an agent of the user's most likely calls its model.
_ADDRESS_VARIABLES = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")


class Setup:
    def __init__(self, params: Params) -> None:
        self.params = params
        self._started = time.time_ns()
        for env in self._envs.values():
            learn_secrets(env.model_extra or {})  # this process writes the model's calls, and may build no environment

    @property
    def make_env(self) -> Callable[[], Environment]:
        return factory(self.params.env)

    @property
    def make_others(self) -> dict[str, Callable[[], Environment]]:
        return {name: factory(env) for name, env in self.params.other_envs.items()}

    def make_linked_env(self) -> Environment:
        return wrap(self.make_env(), others={name: build() for name, build in self.make_others.items()})

    @cached_property
    def links(self) -> list[Link]:
        """The training tasks of the other environments, less any that is held out in this one."""
        links = []
        for name, params in self.params.other_envs.items():
            with factory(params)() as other:
                rows = [TaskRow.of(task, "training") for task in training_sample(other, params, seed=0)]
            links += [Link(row.task, name) for row in versioned(rows, params)]
        if not links:
            return []
        with self.make_env() as env:
            training = {task.id for task in training_sample(env, self.params.env, seed=0)}
            barred = {(task.id, masked(task.goal)) for task in env.tasks() if task.id not in training}
        return [link for link in links if (link.task.id, link.task.goal) not in barred]

    @cached_property
    def objective(self) -> Objective:
        wanted = self.params.designer
        if wanted.objective == "band":
            return Band(*wanted.band, wanted.band_rollouts)
        if wanted.objective == "weakness":
            return Weakness(wanted.rollouts, wanted.weakness, wanted.measure)
        return Signal(wanted.rollouts)

    @cached_property
    def models(self) -> dict[str, LlmParams]:
        """The settings of each role that a model plays."""
        models = {name: self.params.llm_for(name) for name in get_args(RoleName) if self._kind(name) == "llm"}
        for name, llm in models.items():
            if not llm.model:
                raise EnvrigError(f"{name}.kind is llm, but no model is named. Set llm.model, or {name}.llm.model.")
        return models

    @cached_property
    def tariffs(self) -> dict[str, Endpoint]:
        return tariffs(self.params)

    @cached_property
    def local(self) -> LocalFiles:
        return LocalFiles(self._started, [*own_files(self._envs.values()), *layout.OUTPUTS], self.params.ignore_files)

    @cached_property
    def revisions(self) -> dict[str, Revision]:
        """For each environment and role, the state of the local files that it reads."""
        owners = {reader: f"{reader} {env.bridge}" for reader, env in self._envs.items()}
        owners |= {role: f"{role} {self._kind(role)}" for role in get_args(RoleName)}
        owners["agent"] += f" {digest(self._command)}" if self._command else ""
        if not (layout.journal_path().exists() or layout.RETRIES.exists()):
            return {reader: Revision(owner) for reader, owner in owners.items()}
        with open_journal() as journal:
            return {reader: current_revision(journal, owner, self.local) for reader, owner in owners.items()}

    @cached_property
    def roles(self) -> dict[str, Role]:
        roles = {}
        for name in get_args(RoleName):
            role = Role(name, self._kind(name), self._voice(name))
            addresses = (os.environ.get(variable, "").rstrip("/") for variable in _ADDRESS_VARIABLES if role.is_own)
            own = [first_address(self.params.llm_for(name), address) for address in addresses]
            endpoint = self.tariffs.get(name, Endpoint()).endpoint
            roles[name] = replace(role, context=digest(endpoint, own, self.revisions[name].id))
        return roles | {"agent": replace(roles["agent"], command=self._command, revision=self.params.agent.version)}

    @cached_property
    def verifier(self) -> str:
        """Changes with the bridge's source and options, and with the local files that it reads."""
        return f"{self.params.env.bridge} {self._env_version(env_reader())}"

    @cached_property
    def rollout_config(self) -> RolloutConfig:
        agent = self.roles["agent"]
        version = digest(agent.version, agent.context, self.verifier, source_digest("envrig.core"))
        others = {
            name: digest(self._env_version(env_reader(name)), [link for link in self.links if link.env == name])
            for name in self.params.other_envs
        }
        max_seconds = self.params.agent.max_seconds if agent.is_own else None
        return RolloutConfig(agent, self.params.env.max_steps, version, max_seconds, others)

    @cached_property
    def embed(self) -> Embed:
        return Embedder(self.params.embedding.model, layout.embedding_cache())

    @cached_property
    def start_banks(self) -> dict[int, dict[str, Skill]]:
        return read_start_banks(self.params.start_banks)

    def run_afresh(self, journal: Journal, jobs: Sequence[Job[Any]], progress: Progress | None = None) -> list[Any]:
        """Run jobs on environments that nothing has touched yet."""
        with self.runner(journal, progress=progress) as runner:
            return runner.run(jobs)

    def runner(self, journal: Journal, roles: Collection[str] = (), progress: Progress | None = None) -> Runner:
        """A runner for work that these roles do."""
        params, at_once = self.params, 1
        if any(self._kind(role) == "llm" for role in roles):
            # So that a job is ready whenever a call ends. One call at a time also means one episode at a time.
            at_once = 2 * params.llm.concurrency if params.llm.concurrency > 1 else 1
        if "agent" in roles and self.roles["agent"].is_own:
            at_once = params.agent.concurrency * params.workers
        access = self.model_access() if roles else None
        threads_per_worker = math.ceil(at_once / params.workers)
        others = self.make_others if roles else {}
        if roles:
            journal.set_missing_costs(self.tariffs.items())
        executor, timeout = self._executor(roles), params.env.timeout
        inputs = Inputs(journal, self.revisions, self.local)
        return Runner(
            self.make_env,
            journal,
            params.workers,
            threads_per_worker,
            access,
            progress,
            timeout,
            others,
            executor,
            inputs,
        )

    def _executor(self, roles: Collection[str]) -> Executor:
        if self.params.executor == "local":
            return LocalExecutor()
        require_extra("dask", "executor: dask", "distributed")
        from envrig.runner.dask_executor import DaskExecutor

        envs = [(env, data_path(env)) for env in self._envs.values()]
        find_versions = partial(_versions, envs, [self.roles[role] for role in roles])
        return DaskExecutor(self.params.dask.scheduler, self.params.workers, find_versions)

    @cached_property
    def budget(self) -> Budget:
        budget = Budget(self.params.budget.tokens, self.params.budget.usd).within_allowance()
        for role, tariff in self.tariffs.items():
            if budget.usd is not None and tariff.price is None:
                fix = f"Set llm.price or {role}.llm.price, or use budget.tokens."
                raise EnvrigError(f"budget.usd needs the price of '{tariff.model}'. {fix}")
        return budget

    def select_tasks(self) -> list[TaskRow]:
        """The experiment's tasks. This also finds every fault in the params that can be found without spending."""
        _ = self.budget, self.links, self.start_banks, [role.version for role in self.roles.values()]
        overlap = self.params.workers, self.params.agent.concurrency, self.params.llm.concurrency if self.models else 1
        with self.make_env() as env:
            if env.one_at_a_time and max(overlap) > 1:
                raise EnvrigError("this bridge's episodes share one world. Set workers and each concurrency to 1.")
            if "generated" in self.params.extra_arms:
                env.new_task(0)
            return select_tasks(env, self.params.env, self.params.seeds)

    def screened(self, rows: list[TaskRow]) -> list[TaskRow]:
        """With the version of each task's data, and with the reason where one is broken."""
        with open_journal() as journal:
            checks = digest(self.verifier, source_digest("envrig.envs.checks"))
            return screen_tasks(partial(self.run_afresh, journal), versioned(rows, self.params.env), checks)

    def model_access(self) -> ModelAccess:
        if not self.models:
            return ModelAccess(budget=self.budget, tariffs=self.tariffs)
        from envrig.models.client import Models  # half a second of imports, which an offline run is spared

        return ModelAccess(Models(self.models), self.params.llm.concurrency, self.budget, self.tariffs)

    @property
    def _envs(self) -> dict[str, EnvParams]:
        return {env_reader(name): env for name, env in {"": self.params.env, **self.params.other_envs}.items()}

    @property
    def _command(self) -> tuple[str, ...]:
        return tuple(self.params.agent.command) if self.params.agent.kind == "command" else ()

    def _env_version(self, reader: str) -> str:
        return digest(bridge_version(self._envs[reader]), self.revisions[reader].id)

    def _kind(self, role: str) -> str:
        return str(getattr(self.params, role).kind)

    def _voice(self, role: str) -> ModelConfig | None:
        if role not in self.models:
            return None
        llm = self.models[role]
        sampling = {key: value for key, value in llm.sampling.items() if value is not None}
        prompts = load_prompts(role, layout.PROMPTS)
        return ModelConfig(role, llm.model, sampling, llm.send_seed, llm.context_tokens, llm.tool_format, prompts)


def _versions(envs: Sequence[tuple[EnvParams, Path | None]], roles: Sequence[Role]) -> dict[str, str]:
    """What must be the same on another machine for it to give the same rows."""
    versions = {"Python": "{}.{}".format(*sys.version_info), "envrig": source_digest("envrig")}
    versions |= {f"bridge {env.bridge}": bridge_version(env) for env, _ in envs}
    versions |= {f"data {path}": "present" if path.exists() else "missing" for _, path in envs if path}
    return versions | {f"{role.name} {role.kind}": role.version for role in roles}
