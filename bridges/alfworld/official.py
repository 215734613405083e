"""The official engine: TextWorld's PDDL environment with ALFWorld's names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from envrig.utils.errors import EnvrigError

from .facts import Facts
from .files import GameFile
from .native import published_state


class OfficialEngine:
    """Keep one and `load` games into it: each maps 34 MB that is never given back."""

    def __init__(self) -> None:
        try:
            from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
            from textworld import EnvInfos
            from textworld.envs import PddlEnv

            self._env = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))
        except ImportError as error:
            raise EnvrigError(
                f"the official engine is not installed ({error}). Run pip install -e '.[alfworld]' in envrig's "
                "folder, which needs a C++ compiler, or set env.engine to native."
            ) from error
        self._loaded: GameFile | None = None

    def load(self, file: GameFile) -> None:
        if file != self._loaded:
            self._loaded = None
            with _keeping_argv_and_stdout():
                self._env.load(file.sections)
            self._loaded = file

    def reset(self) -> None:
        with _keeping_argv_and_stdout():
            self._take(self._env.reset())

    def step(self, command: str) -> None:
        self._take(self._env.step(command)[0])

    def state(self) -> dict[str, Any]:
        facts = Facts((fact.name, *fact.names) for fact in self._state["_facts"])
        return published_state(facts, {key: info.name for key, info in self._state["_entity_infos"].items()})

    def _take(self, state: Any) -> None:
        self._state = state
        self.text: str = state.feedback
        self.commands: list[str] = state["admissible_commands"]
        self.won = bool(state["won"])


@contextmanager
def _keeping_argv_and_stdout() -> Iterator[None]:
    """The planner's translator overwrites both."""
    kept = sys.argv, sys.stdout
    try:
        yield
    finally:
        sys.argv, sys.stdout = kept
