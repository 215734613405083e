"""The `tau-bench` bridge: Sierra's customer-service tasks, with their own tools, simulated customer and grader."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from envrig import SAY_TOOL, Action, Environment, EnvrigError, Model, ModelError, Observation, Task, Tool, Verdict
from envrig.utils.errors import suggest
from envrig.utils.identity import data_digest, digest

# Each domain's lists of tasks. Airline has only test tasks, so a hash splits those.
_TASK_LISTS = {
    "retail": {split: (f"tasks_{split}", f"TASKS_{split.upper()}") for split in ("train", "dev", "test")},
    "airline": {"": ("tasks_test", "TASKS")},
}
_GOAL = "Help the customer, as far as the policy allows."  # what they want is for them to say
_INSTALL = "pip install --no-deps git+https://github.com/sierra-research/tau-bench"
_WRONG_DATABASE = "The database does not end as the user's request and the policy demand."
_UNTOLD = "The user was not told all that they asked for."


class TauBench(Environment):
    """As in tau-bench, a conversation that does not come to its end is lost.

    Args:
        user: Plays the customer.
        domain: retail or airline.
        data: A checkout of tau-bench, if it is not installed.
    """

    has_user = True
    replays_exactly = False
    thread_safe = True

    def __init__(self, user: Model, domain: str = "retail", data: str = "") -> None:
        if domain not in _TASK_LISTS:
            raise EnvrigError(f"env.domain: tau-bench has no domain '{domain}'. {suggest(domain, _TASK_LISTS)}")
        self._tau, self._listed = _package(data), _tasks_of(domain, data)
        self._env = self._tau.envs.get_env(domain, "human", "", "test", task_index=0)
        self._env.user = _customer(self._tau.envs.user, user.generate)
        self.instructions, self._verdict = self._env.wiki, Verdict.of(False)

    def tasks(self) -> list[Task]:
        return [task for task, _ in self._listed.values()]

    def task(self, task_id: str) -> Task:
        return self._listed[task_id][0] if task_id in self._listed else super().task(task_id)

    def tools(self) -> list[Tool]:
        return [*(Tool(**each["function"]) for each in self._env.tools_info), SAY_TOOL]

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        # A copy, since its tools put the arguments of the reference actions into the database and edit them there.
        self._env.tasks, self._verdict = [deepcopy(self._listed[self.task(task_id).id][1])], Verdict.of(False)
        return Observation(self._env.reset(task_index=0).observation)

    def step(self, action: Action) -> Observation:
        if action.speech is not None:
            name, args = "respond", {"content": action.speech}
        elif action.name in self._env.tools_map:
            name, args = action.name, deepcopy(action.args)
        else:
            known = [tool.name for tool in self.tools()]
            problem = "say takes one text." if action.name == "say" else f"No such tool. {suggest(action.name, known)}"
            return Observation(problem, error=problem)
        result = self._env.step(self._tau.types.Action(name=name, kwargs=args))
        if result.done:  # its grader runs by itself, and only once, since it overwrites the database
            checks = result.info.reward_info.info.model_dump(include={"r_actions", "r_outputs"})
            feedback = "" if result.reward == 1 else _WRONG_DATABASE if checks.get("r_outputs", True) else _UNTOLD
            self._verdict = Verdict(result.reward == 1, result.reward, details=checks, feedback=feedback)
        text = str(result.observation)
        return Observation(
            text, error=text if name != "respond" and text.startswith("Error") else None, done=result.done
        )

    def verdict(self) -> Verdict:
        return self._verdict

    def solution(self) -> list[Action]:
        """Its reference has no dialogue, so a transfer ends the conversation. The grader ignores that call."""
        task, ending = self._env.task, self._env.terminate_tools
        calls = [Action(each.name, each.kwargs) for each in task.actions if each.name not in (*ending, "respond")]
        return [*calls, *map(Action.say, task.outputs), Action(ending[0], {"summary": ""})]


def _customer(module: Any, generate: Callable[..., Any]) -> Any:
    """Their simulated user, with their prompt, on our Model."""

    class Customer(module.LLMUserSimulationEnv):  # type: ignore[misc]
        def __init__(self) -> None:  # theirs would call the model at once
            self.total_cost = 0.0

        def generate_next_message(self, messages: list[dict[str, Any]]) -> str:
            reply = generate(messages)
            if not reply.text:
                raise ModelError("the simulated user said nothing. Check user.llm.sampling and its reasoning parser.")
            messages.append({"role": "assistant", "content": reply.text})
            return str(reply.text)

    return Customer()


@cache
def _tasks_of(domain: str, checkout: str) -> dict[str, tuple[Task, Any]]:
    """Ours and theirs, by id."""
    folder, listed = Path(_package(checkout).envs.__path__[0]), {}
    world = _files_digest(folder, folder / domain)
    for split, (module, name) in _TASK_LISTS[domain].items():
        for number, theirs in enumerate(getattr(importlib.import_module(f"tau_bench.envs.{domain}.{module}"), name)):
            task = Task("/".join(filter(None, (domain, split, str(number)))), _GOAL, split, digest(world, theirs))
            listed[task.id] = task, theirs
    return listed


def _files_digest(shared: Path, domain: Path) -> str:
    """Of the grader, the customer, and the domain's policy, tools and database."""
    files = [*shared.glob("*.py"), *(file for file in domain.rglob("*") if file.suffix in (".py", ".json", ".md"))]
    return digest([data_digest(file) for file in sorted(files)])


@cache
def _package(checkout: str) -> Any:
    if checkout and not (Path(checkout) / "tau_bench").is_dir():
        raise EnvrigError(f"env.data: {checkout} is no checkout of tau-bench, since it has no folder tau_bench.")
    sys.path[:0] = [checkout] if checkout else []
    if not importlib.util.find_spec("tau_bench"):
        raise EnvrigError(f"tau-bench is not installed. Run `{_INSTALL}`, or set env.data to a checkout of it.")
    # It imports LiteLLM only to call its own user's model. Without that, it needs nothing that envrig lacks.
    placeholder: Any = ModuleType("litellm")
    placeholder.completion = lambda **request: importlib.import_module("litellm").completion(**request)
    sys.modules.setdefault("litellm", placeholder)
    try:
        return importlib.import_module("tau_bench")
    finally:
        if sys.modules["litellm"] is placeholder:
            del sys.modules["litellm"]
