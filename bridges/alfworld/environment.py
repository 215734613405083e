"""The bridge: tasks from a folder or the generator, played by either engine."""

from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from envrig import TEXT_TOOL, Action, Environment, EnvrigError, Observation, Task, Tool, Verdict

from .engines import NativeEngine, OfficialEngine
from .files import GameFile, GameFolder
from .generator import NEW_ID, GeneratedGame, TaskGenerator


class AlfWorld(Environment):
    """Household tasks in text.

    Args:
        data: The folder that `alfworld-download` filled. Without one, tasks are generated.
        engine: `native`, or `official`, which needs the `alfworld` extra and real games.
        generator_seed: Picks the generated rooms and tasks.
    """

    def __init__(
        self,
        data: str | PathLike[str] | None = None,
        engine: Literal["native", "official"] = "native",
        generator_seed: int = 0,
    ) -> None:
        if engine not in ("native", "official"):
            raise EnvrigError(f"env.engine must be native or official, not {engine!r}.")
        if engine == "official" and not data:
            raise EnvrigError("the official engine plays real games only. Set env.data, or set env.engine to native.")
        self._generator = TaskGenerator(generator_seed)
        self._games: GameFolder | TaskGenerator = GameFolder(Path(data).expanduser()) if data else self._generator
        self._official = engine == "official"
        self._read = lru_cache(maxsize=256)(self._source)
        self._native_engine = lru_cache(maxsize=16)(lambda task_id: NativeEngine(self._read(task_id).game()))
        self._engine: NativeEngine | OfficialEngine | None = None

    def tasks(self) -> list[Task]:
        return list(self._tasks)

    @cached_property
    def _tasks(self) -> list[Task]:
        tasks = []
        for source in self._games.all():
            if not self._official:
                source.game()  # a broken game should stop a run before it spends anything
            tasks.append(source.task)
        return tasks

    def task(self, task_id: str) -> Task:
        return self._read(task_id).task

    def new_task(self, number: int) -> Task:
        if self._official:
            raise EnvrigError(
                "the official engine plays real games only, so the arm generated needs env.engine=native."
            )
        return self.task(f"generated/{number}")

    def training_split(self) -> str:
        return self._games.training_split

    def tools(self) -> list[Tool]:
        return [TEXT_TOOL]

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        if self._official:
            assert isinstance(self._games, GameFolder)
            self._official_engine.load(self._games.read(task_id))
        self._engine = self._official_engine if self._official else self._native_engine(task_id)
        self._engine.reset()
        return self._observation()

    def step(self, action: Action) -> Observation:
        engine = self._running()
        if (command := action.command) is None:
            problem = "The only tool is do, with one string argument, text."
            return Observation(problem, list(engine.commands), error=problem, done=engine.won)
        engine.step(command)
        return self._observation()

    def verdict(self) -> Verdict:
        return Verdict.of(self._running().won)

    def state(self) -> dict[str, Any]:
        """`at`: the receptacles within reach. `holding`: what the agent carries. `opened`: those that stand open."""
        return self._running().state()

    def _source(self, task_id: str) -> GameFile | GeneratedGame:
        return (self._generator if NEW_ID.fullmatch(task_id) else self._games).read(task_id)

    @cached_property
    def _official_engine(self) -> OfficialEngine:
        return OfficialEngine()

    def _running(self) -> NativeEngine | OfficialEngine:
        if self._engine is None:
            raise EnvrigError("no game is running. Call reset(task_id) first.")
        return self._engine

    def _observation(self) -> Observation:
        engine = self._running()
        return Observation(engine.text, list(engine.commands), done=engine.won)
