"""From params to the things that a run works with."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import get_args

from envrig.core.interface import Environment
from envrig.errors import EnvrigError
from envrig.experiment import layout
from envrig.llm.chat import Voice
from envrig.llm.templates import load_prompts
from envrig.method.rows import TaskRow
from envrig.method.selection import select_tasks
from envrig.params import LlmParams, Params
from envrig.plugins import make
from envrig.roles import Role, RoleName
from envrig.running.budget import Budget, Price
from envrig.running.switchboard import ModelAccess


class Setup:
    def __init__(self, params: Params) -> None:
        self.params = params

    @property
    def data(self) -> Path | None:
        return (layout.home() / Path(self.params.env.data).expanduser()).resolve() if self.params.env.data else None

    @property
    def make_env(self) -> Callable[[], Environment]:
        data = {"data": str(self.data)} if self.data else {}
        return partial(make, self.params.env.bridge, **data, **self.params.env.options)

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
        return {name: Role(name, self._kind(name), self._voice(name)) for name in get_args(RoleName)}

    @cached_property
    def budget(self) -> Budget:
        prices = {
            llm.model: Price(price.input, price.input if price.cached is None else price.cached, price.output)
            for llm in self.models.values()
            if (price := llm.price)
        }
        unpriced = [llm.model for llm in self.models.values() if llm.model not in prices]
        if self.params.budget.usd is not None and unpriced:
            raise EnvrigError(f"budget.usd needs the price of '{unpriced[0]}'. Set llm.price, or use budget.tokens.")
        return Budget(self.params.budget.tokens, self.params.budget.usd, prices)

    def select_tasks(self) -> list[TaskRow]:
        """The experiment's tasks. This also finds every fault in the params that can be found without spending."""
        _ = self.budget, [role.version for role in self.roles.values()]
        with self.make_env() as env:
            return select_tasks(env, self.params.env)

    def model_access(self) -> ModelAccess:
        if not self.models:
            return ModelAccess()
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
