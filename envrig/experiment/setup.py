"""From params to the things that a run works with."""

import math
import re
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

from envrig.casting import Role, RoleName
from envrig.core.interface import Environment
from envrig.core.model import OWN_MODEL
from envrig.core.skill import Skill
from envrig.core.wrapped import wrap
from envrig.embedding import Embed, Embedder
from envrig.errors import EnvrigError, require_extra
from envrig.experiment import layout
from envrig.identity import code_version, data_digest, digest, source_digest
from envrig.llm.chat import Voice
from envrig.llm.templates import load_prompts
from envrig.method.rollouts import Player
from envrig.method.rows import TaskRow
from envrig.method.screening import screen_tasks
from envrig.method.selection import select_tasks, training_tasks
from envrig.method.trial import Objective
from envrig.objectives.band import Band
from envrig.objectives.signal import Signal
from envrig.objectives.weakness import Weakness
from envrig.params import EnvParams, LlmParams, Params
from envrig.plugins import bridge_class, make
from envrig.roles import Link
from envrig.running.budget import Budget, Price
from envrig.running.jobs import Job
from envrig.running.journal import Journal
from envrig.running.process import Executor, LocalExecutor
from envrig.running.progress import Progress
from envrig.running.runner import Runner
from envrig.running.switchboard import ModelAccess
from envrig.store.banks import read_bank


class Setup:
    def __init__(self, params: Params) -> None:
        self.params = params

    @property
    def data(self) -> Path | None:
        return _data_path(self.params.env)

    @property
    def make_env(self) -> Callable[[], Environment]:
        return _factory(self.params.env)

    @property
    def make_others(self) -> dict[str, Callable[[], Environment]]:
        return {name: _factory(env) for name, env in self.params.other_envs.items()}

    def make_linked_env(self) -> Environment:
        return wrap(self.make_env(), others={name: build() for name, build in self.make_others.items()})

    @cached_property
    def links(self) -> list[Link]:
        """The training tasks of the other environments, less any that is held out in this one."""
        links = []
        for name, params in self.params.other_envs.items():
            with _factory(params)() as other:
                links += [Link(task, name) for task in training_tasks(other, params)[: params.train_tasks]]
        if not links:
            return []
        with self.make_env() as env:
            training = training_tasks(env, self.params.env)[: self.params.env.train_tasks]
            barred = {(task.id, task.goal) for task in env.tasks()} - {(task.id, task.goal) for task in training}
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
    def roles(self) -> dict[str, Role]:
        roles = {name: Role(name, self._kind(name), self._voice(name)) for name in get_args(RoleName)}
        agent = self.params.agent
        command = tuple(agent.command) if agent.kind == "command" else ()
        return roles | {"agent": replace(roles["agent"], command=command, revision=agent.version)}

    @cached_property
    def verifier(self) -> str:
        """Changes with the bridge's source and options."""
        return _verifier(self.params.env)

    @cached_property
    def player(self) -> Player:
        agent = self.roles["agent"]
        version = digest(agent.version, self.verifier, source_digest("envrig.core"))
        others = {
            name: digest(_verifier(env), [link for link in self.links if link.env == name])
            for name, env in self.params.other_envs.items()
        }
        max_seconds = self.params.agent.max_seconds if agent.is_own else None
        return Player(agent, self.params.env.max_steps, version, max_seconds, others)

    @cached_property
    def embed(self) -> Embed:
        return Embedder(self.params.embedding.model, layout.embedding_cache())

    @cached_property
    def start_banks(self) -> dict[int, dict[str, Skill]]:
        return {number: read_bank(layout.home() / folder) for number, folder in self.params.start_banks.items()}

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
        lanes = math.ceil(at_once / params.workers)
        others = self.make_others if roles else {}
        executor, timeout = self._executor(roles), params.env.timeout
        return Runner(self.make_env, journal, params.workers, lanes, access, progress, timeout, others, executor)

    def _executor(self, roles: Collection[str]) -> Executor:
        if self.params.executor == "local":
            return LocalExecutor()
        require_extra("dask", "executor: dask", "distributed")
        from envrig.running.cluster import DaskExecutor

        envs = [(env, _data_path(env)) for env in (self.params.env, *self.params.other_envs.values())]
        find_versions = partial(_versions, envs, [self.roles[role] for role in roles])
        return DaskExecutor(self.params.dask.scheduler, self.params.workers, find_versions)

    @cached_property
    def budget(self) -> Budget:
        billed = {llm.model: llm.price for llm in self.models.values()}
        billed |= {OWN_MODEL: self.params.llm_for("agent").price} if self.roles["agent"].is_own else {}
        prices = {
            model: Price(price.input, price.input if price.cached is None else price.cached, price.output)
            for model, price in billed.items()
            if price
        }
        unpriced = [model for model in billed if model not in prices]
        budget = Budget(self.params.budget.tokens, self.params.budget.usd, prices).within_allowance()
        if budget.usd is not None and unpriced:
            raise EnvrigError(f"budget.usd needs the price of '{unpriced[0]}'. Set llm.price, or use budget.tokens.")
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
        if self.data and not all(row.version for row in rows):
            # The bridge does not say when a task's data changes, so any change of the data has to count.
            version = data_digest(self.data)
            rows = [replace(row, version=row.version or version) for row in rows]
        with closing(Journal(layout.journal_path())) as journal:
            checks = digest(self.verifier, source_digest("envrig.checking"))
            return screen_tasks(partial(self.run_afresh, journal), rows, checks)

    def model_access(self) -> ModelAccess:
        if not self.models:
            return ModelAccess(budget=self.budget)
        from envrig.llm.client import Models  # half a second of imports, which an offline run is spared

        return ModelAccess(Models(self.models), self.params.llm.concurrency, self.budget)

    def _kind(self, role: str) -> str:
        return str(getattr(self.params, role).kind)

    def _voice(self, role: str) -> Voice | None:
        if role not in self.models:
            return None
        llm = self.models[role]
        sampling = {key: value for key, value in llm.sampling.items() if value is not None}
        prompts = load_prompts(role, layout.PROMPTS)
        return Voice(role, llm.model, sampling, llm.send_seed, llm.context_tokens, llm.tool_format, prompts)


def _data_path(env: EnvParams) -> Path | None:
    return (layout.home() / Path(env.data).expanduser()).resolve() if env.data else None


def _factory(env: EnvParams) -> Callable[[], Environment]:
    data = {"data": str(_data_path(env))} if env.data else {}
    return partial(make, env.bridge, **data, **env.options)


def _versions(envs: Sequence[tuple[EnvParams, Path | None]], roles: Sequence[Role]) -> dict[str, str]:
    """What must be the same on another machine for it to give the same rows."""
    versions = {"Python": "{}.{}".format(*sys.version_info), "envrig": source_digest("envrig")}
    versions |= {f"bridge {env.bridge}": digest(_verifier(env)) for env, _ in envs}
    versions |= {f"data {path}": "present" if path.exists() else "missing" for _, path in envs if path}
    return versions | {f"{role.name} {role.kind}": role.version for role in roles}


def _verifier(env: EnvParams) -> str:
    named_in = env.bridge.partition(":")[0] if ":" in env.bridge else "builtins"
    # An option such as module:name brings in code of the user's too.
    named = (match[1] for value in env.options.values() if (match := re.fullmatch(r"(\w+)[\w.]*:[^/]+", str(value))))
    more = [source_digest(module) for module in named if module not in sys.stdlib_module_names and find_spec(module)]
    return f"{env.bridge} {digest(code_version(bridge_class(env.bridge), named_in), env.options, more)}"
