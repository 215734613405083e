"""From params to the things that a run works with."""

import math
import os
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import starmap
from pathlib import Path
from typing import Any

from envrig.core import Environment, Skill, wrap
from envrig.core.calls import OWN_MODEL, Ask, logging_calls
from envrig.experiment import layout
from envrig.experiment.bridges import bridge_version, data_path, factory, model_roles, own_files, versioned
from envrig.experiment.journal_files import open_journal
from envrig.experiment.rejections import read_start_banks
from envrig.experiment.upgrades import UpgradeNotice
from envrig.method.embedding import Embed, Embedder
from envrig.method.objectives.base import objective_from
from envrig.method.protocols import Link
from envrig.method.roles import ROLES, Role, RoleName
from envrig.method.rollouts import RolloutConfig
from envrig.method.rows import TaskRow
from envrig.method.tasks import screen_tasks, select_tasks, training_sample
from envrig.models.endpoints import endpoint_of, first_address, model_access
from envrig.models.model import ModelConfig, RoleModel
from envrig.models.templates import load_prompts
from envrig.params import EnvParams, LlmParams, Params
from envrig.runner.budget import Budget, Endpoint
from envrig.runner.file_audit import env_reader
from envrig.runner.gateway import ModelAccess, ModelGateway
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

# Where an agent that takes no Model most likely calls its own.
_ADDRESS_VARIABLES = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")


class Setup:
    def __init__(self, params: Params) -> None:
        self.params = params
        self._started = time.time_ns()
        self._envs = {env_reader(name): env for name, env in {"": params.env, **params.other_envs}.items()}
        for env in self._envs.values():
            learn_secrets(env.model_extra or {})  # this process writes the model's calls, and may build no environment

    # Environments

    @property
    def make_env(self) -> Callable[[], Environment]:
        return factory(self.params.env, self.env_models)

    @property
    def make_others(self) -> dict[str, Callable[[], Environment]]:
        return {name: factory(env, self.env_models) for name, env in self.params.other_envs.items()}

    def make_linked_env(self) -> Environment:
        return wrap(self.make_env(), others={name: build() for name, build in self.make_others.items()})

    @cached_property
    def env_models(self) -> dict[str, ModelConfig]:
        """Those that the bridges take, by role."""
        roles = sorted({role for env in self._envs.values() for role in model_roles(env)})
        return {role: ModelConfig.of(role, self._llm(role)) for role in roles}

    @cached_property
    def has_user(self) -> bool:
        with self.make_env() as env:
            return env.has_user

    @cached_property
    def links(self) -> list[Link]:
        """The training tasks of the other environments, less any that is held out in this one."""
        links = []
        for name, params in self.params.other_envs.items():
            with self.make_others[name]() as other:
                rows = [TaskRow.of(task, "training") for task in training_sample(other, params, seed=0)]
            links += [Link(row.task, name) for row in versioned(rows, params)]
        if not links:
            return []
        with self.make_env() as env:
            training = {task.id for task in training_sample(env, self.params.env, seed=0)}
            barred = {(task.id, masked(task.goal)) for task in env.tasks() if task.id not in training}
        return [link for link in links if (link.task.id, link.task.goal) not in barred]

    @cached_property
    def verifier(self) -> str:
        """Changes with the bridge's source, options and Models, and with the local files that it reads."""
        return f"{self.params.env.bridge} {self._env_version(env_reader())}"

    def select_tasks(self, broken: Collection[str] = ()) -> list[TaskRow]:
        """The experiment's tasks. This also finds every mistake in the params that can be found without spending."""
        _ = self.budget, self.links, self.start_banks, [role.version for role in self.roles.values()]
        objective_from(self.params.designer)
        for name in (name for name, arm in self.params.arms.items() if arm.learner == "gepa"):
            require_extra("gepa", f"the arm {name}")
            if self.params.agent.kind == "offline" or not self.role("miner", name).model:
                raise EnvrigError(
                    f"the arm {name} has the miner's model write a prompt, which the offline agent cannot read. "
                    "Set miner.kind to llm, and agent.kind to llm or to an agent of your own."
                )
        overlap = self.params.workers, self.params.agent.concurrency, self.params.llm.concurrency if self.models else 1
        with self.make_env() as env:
            if env.one_at_a_time and max(overlap) > 1:
                raise EnvrigError("this bridge's episodes share one world. Set workers and each concurrency to 1.")
            if any(arm.episodes == "generated" for arm in self.params.arms.values()):
                env.new_task(0)
            return select_tasks(env, self.params.env, self.params.seeds, broken)

    def sound_tasks(self, wanted: Callable[[list[TaskRow]], list[TaskRow]]) -> list[TaskRow]:
        """The tasks that `wanted` picks, screened, and then the broken ones whose place they took."""
        broken: dict[str, TaskRow] = {}
        while True:
            rows = self.screened(wanted(self.select_tasks(broken)))
            if not (new := {row.task_id: row for row in rows if row.broken}):
                return [*rows, *broken.values()]
            broken |= new

    def screened(self, rows: list[TaskRow]) -> list[TaskRow]:
        """With the version of each task's data, and with the reason where one is broken."""
        rows = versioned(rows, self.params.env)
        if model_roles(self.params.env):
            return rows  # the checks would spend on its Model unasked
        with open_journal() as journal:
            checks = digest(self.verifier, source_digest("envrig.envs.checks"))
            return screen_tasks(partial(self.run_on_new_envs, journal), rows, checks)

    def _env_version(self, reader: str) -> str:
        models = [(self.env_models[role], self.endpoints[role].address) for role in model_roles(self._envs[reader])]
        return digest(bridge_version(self._envs[reader]), self.revisions[reader].id, *models)

    # Roles and their models

    @cached_property
    def roles(self) -> dict[str, Role]:
        """By key: the agent, the designer and the miner, and those that arms have for themselves."""
        places = [(name, "") for name in ROLES]
        places += [(name, arm.name) for arm in self.params.arms.values() for name, _ in places if getattr(arm, name, 0)]
        return {role.key: role for role in starmap(self._build_role, places)}

    def role(self, name: RoleName, arm: str | None = None) -> Role:
        return self.roles.get(f"{arm}.{name}", self.roles[name])

    def keys_of(self, name: str) -> list[str]:
        """The shared role of this name, and then the arms' own."""
        return [key for key, role in self.roles.items() if role.name == name]

    def rollout_config(self, arm: str | None = None) -> RolloutConfig:
        agent = self.role("agent", arm)
        version = digest(agent.version, agent.context, self.verifier, source_digest("envrig.core"))
        others = {
            name: digest(self._env_version(env_reader(name)), [link for link in self.links if link.env == name])
            for name in self.params.other_envs
        }
        max_seconds = self.params.role_params("agent", arm).max_seconds if agent.is_own else None
        return RolloutConfig(agent, self.params.env.max_steps, version, max_seconds, others)

    @cached_property
    def models(self) -> dict[str, LlmParams]:
        """The settings of each Model, by the key of its role."""
        taken = {key: self._llm(role.name, role.arm) for key, role in self.roles.items() if role.model}
        return taken | {role: self._llm(role) for role in self.env_models}

    @cached_property
    def endpoints(self) -> dict[str, Endpoint]:
        """Of all roles whose tokens are counted, by key."""
        reporting = {
            key: Endpoint(OWN_MODEL, price=self.params.llm_for("agent", role.arm).price)
            for key, role in self.roles.items()
            if role.name == "agent" and role.is_unmetered
        }
        return reporting | {key: endpoint_of(llm) for key, llm in self.models.items()}

    @cached_property
    def budget(self) -> Budget:
        budget = Budget(self.params.budget.tokens, self.params.budget.usd).within_allowance()
        budget.require_prices(self.endpoints)
        return budget

    @property
    def built_in(self) -> list[str]:
        """The keys of the model roles whose prompts are ours."""
        return [key for key, role in self.roles.items() if role.kind == "llm"]

    def _build_role(self, name: RoleName, arm: str) -> Role:
        section = self.params.role_params(name, arm)
        role = Role(name, section.kind, None, _command_of(section), getattr(section, "version", ""), arm=arm)
        takes_model = role.takes_model
        llm = self._llm(name, arm) if takes_model else self.params.llm_for(name, arm)
        own = getattr(self.params.arms[arm], name).llm if arm else {}
        if not takes_model and set(own) - {"price"}:
            raise EnvrigError(f"the arm {arm} sets llm, but its {name} '{role.kind}' takes no model. Add kind: llm.")
        if takes_model:
            role = replace(role, model=ModelConfig.of(role.key, llm, load_prompts(name, layout.PROMPTS), role.revision))
        addresses = [os.environ.get(variable, "").rstrip("/") for variable in _ADDRESS_VARIABLES if role.is_own]
        endpoints = role.model and endpoint_of(llm).address, [first_address(llm, address) for address in addresses]
        return replace(role, context=digest(endpoints, self.revisions[name].id))

    def _llm(self, name: str, arm: str = "") -> LlmParams:
        if not (llm := self.params.llm_for(name, arm)).model:
            raise EnvrigError(f"the {name} takes a model, but none is named. Set llm.model, or {name}.llm.model.")
        return llm

    # Files

    @cached_property
    def local(self) -> LocalFiles:
        return LocalFiles(self._started, [*own_files(self._envs.values()), *layout.OUTPUTS], self.params.ignore_files)

    @cached_property
    def revisions(self) -> dict[str, Revision]:
        """For each environment and role, the state of the local files that it reads. All arms' agents count as one."""
        owners = {reader: f"{reader} {env.bridge}" for reader, env in self._envs.items()}
        owners |= {role: f"{role} {getattr(self.params, role).kind}" for role in ROLES}
        owners["agent"] += f" {digest(command)}" if (command := _command_of(self.params.agent)) else ""
        if not (layout.journal_path().exists() or layout.RETRIES.exists()):
            return {reader: Revision(owner) for reader, owner in owners.items()}
        with open_journal() as journal:
            return {reader: current_revision(journal, owner, self.local) for reader, owner in owners.items()}

    @cached_property
    def embed(self) -> Embed:
        return Embedder(self.params.embedding.model, layout.embedding_cache())

    @cached_property
    def start_banks(self) -> dict[int, dict[str, Skill]]:
        return read_start_banks(self.params.start_banks)

    # Running

    def runner(self, journal: Journal, keys: Collection[str] = (), progress: Progress | None = None) -> Runner:
        """A runner for work that the roles with these keys do."""
        params, roles = self.params, [self.roles[key] for key in keys]
        at_once = 1
        if any(role.model for role in roles) or (roles and self.env_models):
            # So that a job is ready whenever a call ends. One call at a time also means one episode at a time.
            at_once = 2 * params.llm.concurrency if params.llm.concurrency > 1 else 1
        if unmetered := [role for role in roles if role.name == "agent" and role.is_unmetered]:
            at_once = min(params.role_params("agent", role.arm).concurrency for role in unmetered) * params.workers
        access = self.model_access(journal) if roles or self.env_models else None
        return Runner(
            self.make_env,
            journal,
            params.workers,
            math.ceil(at_once / params.workers),
            access,
            progress,
            params.env.timeout,
            self.make_others if roles else {},
            self._executor(roles),
            Inputs(journal, self.revisions, self.local),
        )

    def model_access(self, journal: Journal) -> ModelAccess:
        journal.set_missing_costs(self.endpoints.items())
        access = model_access(self.models, self.endpoints, self.budget)
        return replace(access, before_paying=UpgradeNotice(journal, self.built_in))

    def check_models(self) -> None:
        """Each role's key, model and settings, so that none fails after another's work has been paid for."""
        if self.models:
            with open_journal() as journal:
                self.check_roles(self.models, partial(ModelGateway(journal, self.model_access(journal)).call, ""))

    def check_roles(self, keys: Collection[str], ask: Ask) -> None:
        configs = {key: role.model for key, role in self.roles.items() if role.model} | self.env_models
        with logging_calls(ask, 0):
            for key, config in configs.items():
                if key in keys:
                    RoleModel(config if key in self.built_in else replace(config, tool_format="text")).supports_tools()

    def run_on_new_envs(
        self, journal: Journal, jobs: Sequence[Job[Any]], progress: Progress | None = None
    ) -> list[Any]:
        with self.runner(journal, progress=progress) as runner:
            return runner.run(jobs)

    def _executor(self, roles: Sequence[Role]) -> Executor:
        if self.params.executor == "local":
            return LocalExecutor()
        require_extra("dask", "executor: dask", "distributed")
        from envrig.runner.dask_executor import DaskExecutor

        find_versions = partial(_versions, [(env, data_path(env)) for env in self._envs.values()], roles)
        return DaskExecutor(self.params.dask.scheduler, self.params.workers, find_versions)


def _command_of(section: Any) -> tuple[str, ...]:
    return tuple(getattr(section, "command", ())) if section.kind == "command" else ()


def _versions(envs: Sequence[tuple[EnvParams, Path | None]], roles: Sequence[Role]) -> dict[str, str]:
    """What must be the same on another machine for it to give the same rows."""
    versions = {"Python": "{}.{}".format(*sys.version_info), "envrig": source_digest("envrig")}
    versions |= {f"bridge {env.bridge}": bridge_version(env) for env, _ in envs}
    versions |= {f"data {path}": "present" if path.exists() else "missing" for _, path in envs if path}
    return versions | {f"{role.name} {role.kind}": role.version for role in roles}
