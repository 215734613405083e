"""The two engines: the rules of ALFWorld's one domain in plain Python, and TextWorld's PDDL environment."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from envrig import EnvrigError

from .files import GameFile
from .game import Bindings, Facts, Game
from .grammar import TextRenderer

Move = tuple[str, Bindings]  # an action of the domain, and its parameters

_KNIVES = ("knifetype", "butterknifetype")

# What each action adds and deletes, as (predicate, parameter...).
_EFFECTS: dict[str, tuple[list[tuple[str, ...]], list[tuple[str, ...]]]] = {
    "gotolocation": ([("atlocation", "?a", "?lend")], [("atlocation", "?a", "?lstart")]),
    "openobject": ([("opened", "?r")], []),
    "closeobject": ([], [("opened", "?r")]),
    "pickupobject": (
        [("holds", "?a", "?o"), ("holdsany", "?a")],
        [("inreceptacle", "?o", "?r"), ("objectatlocation", "?o", "?l")],
    ),
    "putobject": (
        [("inreceptacle", "?o", "?r"), ("objectatlocation", "?o", "?l")],
        [("holds", "?a", "?o"), ("holdsany", "?a")],
    ),
    "cleanobject": ([("isclean", "?o")], []),
    "heatobject": ([("ishot", "?o")], [("iscool", "?o")]),
    "coolobject": ([("iscool", "?o")], [("ishot", "?o")]),
    "toggleobject": ([("istoggled", "?o")], []),
    "sliceobject": ([("issliced", "?co")], []),
}


class NativeEngine:
    """Plays one game. `text`, `commands` and `won` describe the present state."""

    def __init__(self, game: Game) -> None:
        self._game = game
        _, self._agent, _ = game.start.of("atlocation")[0]
        self._appliances = {
            "cleanobject": ("cleanable", game.rules.sink_types),
            "heatobject": ("heatable", ("microwavetype",)),
            "coolobject": ("coolable", ("fridgetype",)),
        }
        self._command_cache: dict[tuple[str, ...], str] = {}
        self._goto_moves: dict[str, dict[str, Move]] = {}

    def reset(self) -> None:
        self._facts = self._game.start.copy()
        self._renderer = TextRenderer(self._game.grammar, self._game.names, self._facts)
        self.text = self._renderer.render("#intro#", {})
        self.won = self._game.goal.is_met(self._facts)
        self._list_moves()

    def step(self, command: str) -> None:
        if command.strip() not in self._moves:
            self.text = "Nothing happens."
            return
        action, parameters = self._moves[command.strip()]
        if action in _EFFECTS:
            self._apply(action, parameters)
            self.won = self._game.goal.is_met(self._facts)
            self._list_moves()
        self.text = self._renderer.render(self._game.grammar.feedback[action], parameters)

    def state(self) -> dict[str, Any]:
        return _visible_state(self._facts, self._game.names)

    def _apply(self, action: str, parameters: Bindings) -> None:
        # The grammar can ask for `not_` facts, which TextWorld knows only once an action has deleted the fact.
        added, deleted = _EFFECTS[action]
        for predicate, *variables in deleted:
            entities = [parameters[variable] for variable in variables]
            self._facts.discard(predicate, *entities)
            self._facts.add("not_" + predicate, *entities)
        for predicate, *variables in added:
            entities = [parameters[variable] for variable in variables]
            self._facts.discard("not_" + predicate, *entities)
            self._facts.add(predicate, *entities)

    def _list_moves(self) -> None:
        [here] = self._facts.objects("atlocation", self._agent)
        if here not in self._goto_moves:
            self._goto_moves[here] = {
                command: ("gotolocation", {"?a": self._agent, "?lstart": here, "?lend": there, "?r": receptacle})
                for command, receptacle, there in self._destinations
                if there != here
            }
        self._moves = self._goto_moves[here] | {self._command_for(*move): move for move in self._local_moves(here)}
        self.commands = sorted(self._moves)

    @cached_property
    def _destinations(self) -> list[tuple[str, str, str]]:
        return [
            (self._command_for("gotolocation", {"?lend": there, "?r": receptacle}), receptacle, there)
            for _, receptacle, there in self._facts.of("receptacleatlocation")
        ]

    def _command_for(self, action: str, parameters: Bindings) -> str:
        key = (action, *parameters.values())
        if key not in self._command_cache:
            self._command_cache[key] = self._renderer.render(self._game.grammar.commands[action], parameters)
        return self._command_cache[key]

    def _local_moves(self, here: str) -> Iterator[Move]:
        facts, agent, at = self._facts, {"?a": self._agent}, {"?a": self._agent, "?l": here}
        held = facts.objects("holds", self._agent)
        yield "look", at
        yield "inventory", agent
        if self._game.rules.has_help:
            yield "help", agent
        for receptacle in facts.subjects("receptacleatlocation", here):
            yield "examinereceptacle", agent | {"?r": receptacle}
            yield from self._moves_at(receptacle, held, at | {"?r": receptacle})
        for thing in held:
            # The domain also allows examining what lies in reach, but the official engine never offers that.
            yield "examineobject", agent | {"?o": thing}
            if any(facts.has("objecttype", thing, knife) for knife in _KNIVES):
                for target in facts.subjects("objectatlocation", here):
                    if facts.has("sliceable", target):
                        yield "sliceobject", at | {"?co": target, "?ko": thing}

    def _moves_at(self, receptacle: str, held: list[str], at: Bindings) -> Iterator[Move]:
        facts = self._facts
        kinds = facts.objects("receptacletype", receptacle)
        closed = facts.has("openable", receptacle) and not facts.has("opened", receptacle)
        if facts.has("openable", receptacle):
            yield "openobject" if closed else "closeobject", at
        for thing in facts.subjects("inreceptacle", receptacle):
            if not held and not closed and facts.has("pickupable", thing):
                yield "pickupobject", at | {"?o": thing}
            if facts.has("toggleable", thing):
                yield "toggleobject", at | {"?o": thing}
        for thing in held:
            sorts = facts.objects("objecttype", thing)
            if not closed and any(facts.has("cancontain", kind, sort) for kind in kinds for sort in sorts):
                yield "putobject", at | {"?o": thing}
            for action, (quality, appliances) in self._appliances.items():
                if facts.has(quality, thing) and any(kind in appliances for kind in kinds):
                    yield action, at | {"?o": thing}


def _visible_state(facts: Facts, names: dict[str, str]) -> dict[str, Any]:
    """What Contracts may read: only things that the agent could have noticed itself."""
    [(_, agent, here)] = facts.of("atlocation")
    return {
        "at": sorted(names[receptacle] for receptacle in facts.subjects("receptacleatlocation", here)),
        "holding": [names[thing] for thing in facts.objects("holds", agent)],
        "opened": sorted(names[receptacle] for _, receptacle in facts.of("opened")),
    }


class OfficialEngine:
    """TextWorld with ALFWorld's names. Keep one and `load` games into it: each maps 34 MB that is never given back."""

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
            with _preserving_argv_and_stdout():
                self._env.load(file.sections)
            self._loaded = file

    def reset(self) -> None:
        with _preserving_argv_and_stdout():
            self._set_state(self._env.reset())

    def step(self, command: str) -> None:
        self._set_state(self._env.step(command)[0])

    def state(self) -> dict[str, Any]:
        facts = Facts((fact.name, *fact.names) for fact in self._state["_facts"])
        return _visible_state(facts, {key: info.name for key, info in self._state["_entity_infos"].items()})

    def _set_state(self, state: Any) -> None:
        self._state = state
        self.text: str = state.feedback
        self.commands: list[str] = state["admissible_commands"]
        self.won = bool(state["won"])


@contextmanager
def _preserving_argv_and_stdout() -> Iterator[None]:
    """The planner's translator overwrites both."""
    kept = sys.argv, sys.stdout
    try:
        yield
    finally:
        sys.argv, sys.stdout = kept
