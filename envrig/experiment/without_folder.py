"""`envrig.evaluate` and `envrig.compare`, which need no folder, git or DVC."""

import inspect
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from envrig.agents.llm import LlmAgent
from envrig.core import Environment, WrappedEnvironment, play
from envrig.core.agents import require_agent
from envrig.core.records import masked_episode
from envrig.core.registry import make
from envrig.experiment.kept import AnyPath, Evaluation, Run, scratch_folder
from envrig.method.rollouts import evaluation_seed, require_some_graded
from envrig.method.rows import EpisodeRow, SkillRow, TaskRow, episode_row
from envrig.method.tasks import scored_tasks, select_tasks
from envrig.models.model import Model
from envrig.models.templates import load_prompts
from envrig.params import EnvParams
from envrig.results.comparison import Comparison
from envrig.results.scores import Scores
from envrig.results.serving import Bank
from envrig.results.store.evaluations import build_evaluation_store
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest
from envrig.utils.masking import masked

_Env = Environment | str | Callable[[], Environment]


def evaluate(
    agent: object,
    env: _Env,
    *,
    name: str | None = None,
    skills: Bank | AnyPath | None = None,
    rollouts: int = 1,
    tasks: int | Sequence[str] = 200,
    split: str | None = None,
    max_steps: int = 50,
    concurrency: int = 1,
) -> Evaluation:
    """Play the held-out tasks in this process, with the seeds that `envrig eval` has.

    Args:
        agent: Whatever `envrig.play` takes, or a Model for the built-in agent to ask.
        env: An environment, the name of a bridge, or a class or function that builds one.
        name: For tables and the report. By default, the agent's.
        skills: A Bank, or its folder.
        rollouts: Per task.
        tasks: The most to play of each split, or their ids.
        split: Such as `dev`, while you tune. By default, all held-out splits.
        max_steps: Per episode.
        concurrency: Episodes at once, on threads. Each thread builds its own environment.
    """
    counts = {"rollouts": rollouts, "max_steps": max_steps, "concurrency": concurrency}
    for key, count in (counts | ({"tasks": tasks} if isinstance(tasks, int | str) else {})).items():
        if not isinstance(count, int) or count < 1:
            raise EnvrigError(f"{key} must be a whole number from 1, not {count!r}.")
    kind = agent.config.model if isinstance(agent, Model) else getattr(agent, "__name__", type(agent).__name__)
    agent = LlmAgent(agent._with_prompts(load_prompts("agent"))) if isinstance(agent, Model) else agent
    require_agent(agent)
    name, bank = name or kind, skills if isinstance(skills, Bank | None) else Bank.load(skills)
    with ExitStack() as built:
        env_here = _one_per_thread(env, built, concurrency)
        rows, verifier = _tasks_of(env_here(), tasks, split), _verifier_of(env_here())
        starts = {row.task_id: bank._for_goal(row.goal, env_here().has_user) if bank else ({}, None) for row in rows}

        def rollout(seed: int, task: TaskRow) -> EpisodeRow:
            (given, further), recalled = starts[task.task_id], list[str]()
            episode = play(
                agent,
                env_here(),
                task.task_id,
                max_steps=max_steps,
                skills=list(given.values()),
                seed=evaluation_seed(seed, task.task_id),
                recall=further.recall(given, recalled) if further else None,
            )
            episode = replace(masked_episode(episode), id=digest(seed, task.task_id))
            place = {"seed": seed, "round": 1, "arm": name, "split": task.split, "skill_ids": [*given, *recalled]}
            return episode_row(episode, "evaluate", **place)

        threads = ThreadPoolExecutor(concurrency)
        built.callback(threads.shutdown, cancel_futures=True)
        draws = [seed for seed in range(rollouts) for _ in rows], rows * rollouts
        episodes = list(threads.map(rollout, *draws) if concurrency > 1 else map(rollout, *draws))
    require_some_graded(episodes)
    params = {"env": {"bridge": verifier.partition(" ")[0], "max_steps": max_steps}, "agent": {"kind": kind}}
    run = {"params": masked(params), "envrig_version": version("envrig"), "verifier_version": verifier}
    skill_rows = [SkillRow(key, 0, 1, name, each, []) for key, each in masked(bank.skills if bank else {}).items()]
    evaluation = Evaluation(name, Path())
    evaluation._store = scratch_folder(evaluation) / "evaluation.duckdb"
    build_evaluation_store(evaluation._store, run, rows, episodes, skill_rows)
    return evaluation


def compare(a: Evaluation | Run | AnyPath, b: Evaluation | Run | AnyPath, *, any_verifier: bool = False) -> Comparison:
    """B against A, on the tasks that they share.

    Args:
        a: An evaluation, a run, or the file of either's store. A run stands for its arm `reshaped`.
        b: The same.
        any_verifier: Compare them even if their environments' code or options differ.
    """
    sides = [each if isinstance(each, Evaluation | Run) else Evaluation(Path(each).stem, Path(each)) for each in (a, b)]
    scores = [Scores.read(side._store, side.name) for side in sides]
    comparison = Comparison(scores[0], scores[1], any_verifier)
    vars(comparison)["_sides"] = sides  # their temporary stores have to last as long as it does
    return comparison


def _one_per_thread(env: _Env, built: ExitStack, concurrency: int) -> Callable[[], Environment]:
    if isinstance(env, Environment) and concurrency > 1:
        raise EnvrigError("one environment plays one episode at a time. Pass its class, or a function that builds it.")
    local = threading.local()

    def here() -> Environment:
        if not hasattr(local, "env"):
            made = env if isinstance(env, Environment) else make(env) if isinstance(env, str) else env()
            if not isinstance(made, Environment) or isinstance(made, WrappedEnvironment):
                raise EnvrigError(f"env must be an envrig.Environment without a wrapper, not {made!r:.80}.")
            local.env = made if made is env else built.enter_context(made)
            if made.one_at_a_time and concurrency > 1:
                raise EnvrigError("this environment's episodes share one world. Set concurrency to 1.")
        found: Environment = local.env
        return found

    return here


def _tasks_of(env: Environment, tasks: int | Sequence[str], split: str | None) -> list[TaskRow]:
    if isinstance(tasks, int):
        params = EnvParams.model_construct(eval_tasks=tasks, dev_tasks=tasks, eval_splits=[split] if split else [])
        return scored_tasks(select_tasks(env, params), params)
    if split or not tasks:
        raise EnvrigError("name at least one task, and then no split.")
    chosen = map(env.task, dict.fromkeys(tasks))
    return [TaskRow.of(task, "held-out", task.split or "chosen") for task in chosen]


def _verifier_of(env: Environment) -> str:
    """Not from its whole module, so that an agent in the same script or notebook can change."""
    classes = type(env).__mro__[: type(env).__mro__.index(Environment)]
    members = (getattr(member, "fget", member) for kind in classes for member in vars(kind).values())
    functions, parts = list(filter(inspect.isfunction, members)), list[object]()
    for function in functions:  # which grows by the helpers that they name
        with suppress(OSError):  # it was typed at a prompt
            parts.append(source := inspect.getsource(function))
            for name in sorted(function.__globals__.keys() & re.findall(r"\w+", source)):
                value = function.__globals__[name]
                if inspect.isfunction(value) and value.__globals__ is function.__globals__ and value not in functions:
                    functions.append(value)
                parts += [_plain(value)] * name.isupper()
    options = [vars(env).get(key, vars(env).get(f"_{key}")) for key in inspect.signature(type(env)).parameters]
    return f"{type(env).__name__} {digest(parts, list(map(_plain, options)))}"


def _plain(value: object) -> object:
    """A set has no order that another process would repeat, and other objects no text."""
    if isinstance(value, dict):
        return sorted(map(str, map(_plain, value.items())))
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(_plain, value))
        return items if isinstance(value, Sequence) else sorted(items, key=str)
    return str(value) if isinstance(value, str | int | float | Path) else None
