"""Six levels of BabyAI as a text game. It needs `pip install minigrid`, whose own verifier grades each mission.

A command stands for a walk or one act, and is played as BabyAI's turns and moves.
"""

import io
from collections import deque
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from typing import Any

import gymnasium
from minigrid.core.actions import Actions
from minigrid.core.constants import DIR_TO_VEC

import envrig
from envrig import Action, Observation, Task, Tool, Verdict

LEVELS = {
    "UnlockLocalDist": "v0",
    "KeyInBox": "v0",
    "UnlockPickupDist": "v1",
    "BlockedUnlockPickup": "v0",
    "PutNextLocal": "v0",
    "MoveTwoAcrossS5N2": "v0",
}
SPLITS = {"train": range(40), "test": range(1000, 1010)}  # the seeds of each level
SIDES = [(int(x), int(y)) for x, y in DIR_TO_VEC]

Cell = tuple[int, int]


def level(name: str) -> Any:
    return gymnasium.make(f"BabyAI-{name}-{LEVELS[name]}").unwrapped


@cache
def task_of(task_id: str) -> Task:
    name, seed = task_id.split("/")
    world = generated(level(name), int(seed))
    return Task(task_id, world.mission, next(split for split, seeds in SPLITS.items() if int(seed) in seeds))


def generated(world: Any, seed: int) -> Any:
    with redirect_stdout(io.StringIO()):  # it prints each layout that it rejects
        world.reset(seed=seed)
    world.max_steps = 10**6  # envrig limits the commands instead
    world.gen_obs = dict  # the agent's image of the room, which takes most of the time and is not used
    return world


class BabyAi(envrig.Environment):
    def __init__(self) -> None:
        self.levels = {name: level(name) for name in LEVELS}

    def tasks(self) -> list[Task]:
        return [task_of(f"{name}/{seed}") for name in LEVELS for seeds in SPLITS.values() for seed in seeds]

    def task(self, task_id: str) -> Task:
        return task_of(task_id)

    def tools(self) -> list[Tool]:
        return [envrig.TEXT_TOOL]

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        name, number = task_id.split("/")
        self.world, self.won, self.done = generated(self.levels[name], int(number)), False, False
        self.names: dict[Any, str] = {}
        return self._observation(f"Your mission: {self.world.mission}.")

    def step(self, action: Action) -> Observation:
        if action.command not in self.commands:
            return Observation("You cannot do that.", sorted(self.commands), error="not a listed command")
        self.commands[action.command]()
        return self._observation("")

    def verdict(self) -> Verdict:
        return Verdict.of(self.won)

    def _observation(self, opening: str) -> Observation:
        self.ways, held = self._ways(), self.world.carrying
        ahead = self.world.grid.get(*self.world.front_pos)
        things = {cell: thing for cell in self.ways if (thing := self.world.grid.get(*cell)) and thing.type != "wall"}
        self.commands: dict[str, Callable[[], None]] = {
            f"go to {self._name(thing)}": partial(self._face, cell)
            for cell, thing in things.items()
            if thing is not ahead
        }
        said = [opening, f"You can reach: {', '.join(map(self._name, things.values()))}."]
        if ahead and ahead.type != "wall":
            state = "" if ahead.type != "door" else "locked " if ahead.is_locked else "" if ahead.is_open else "closed "
            said.append(f"You face the {state}{self._name(ahead)}.")
            if ahead.type == "box" or state:
                self.commands[f"open {self._name(ahead)}"] = partial(self._do, Actions.toggle)
            if ahead.can_pickup() and not held:
                self.commands[f"pick up {self._name(ahead)}"] = partial(self._do, Actions.pickup)
            if held and (beside := self._free_beside(tuple(self.world.front_pos))) and ahead.type != "door":
                self.commands[f"put {self._name(held)} next to {self._name(ahead)}"] = partial(self._drop, beside[0])
        if held:
            said.append(f"You carry the {self._name(held)}.")
            doors = [cell for cell, thing in things.items() if thing.type == "door"]
            in_the_way = {cell for door in doors for cell in self._free_beside(door)}
            if free := [cell for cell in self.ways if not self.world.grid.get(*cell) and cell not in in_the_way]:
                self.commands[f"drop {self._name(held)}"] = partial(self._drop, free[0])
        return Observation(" ".join(said).strip(), sorted(self.commands), done=self.done)

    def _name(self, thing: Any) -> str:
        """Things that look alike are numbered."""
        if thing not in self.names:
            name = f"{thing.color} {thing.type}"
            alike = sum(each.startswith(name) for each in self.names.values())
            self.names[thing] = f"{name} {alike + 1}" if alike else name
        return self.names[thing]

    def _ways(self) -> dict[Cell, list[int]]:
        """For each cell that the agent can come to face, the directions that lead there, the nearest first."""
        start = int(self.world.agent_pos[0]), int(self.world.agent_pos[1])
        ways, waiting = {start: list[int]()}, deque([start])
        while waiting:
            x, y = here = waiting.popleft()
            for direction, (dx, dy) in enumerate(SIDES):
                if (cell := (x + dx, y + dy)) not in ways:
                    ways[cell] = [*ways[here], direction]
                    if not (thing := self.world.grid.get(*cell)) or thing.can_overlap():
                        waiting.append(cell)
        del ways[start]
        return ways

    def _free_beside(self, cell: Cell) -> list[Cell]:
        around = [(int(cell[0]) + dx, int(cell[1]) + dy) for dx, dy in SIDES]
        return [each for each in around if each in self.ways and not self.world.grid.get(*each)]

    def _face(self, cell: Cell) -> None:
        for number, direction in enumerate(self.ways[cell], 1):
            for _ in range((direction - self.world.agent_dir) % 4):
                self._do(Actions.right)
            if number < len(self.ways[cell]):
                self._do(Actions.forward)

    def _drop(self, cell: Cell) -> None:
        self._face(cell)
        self._do(Actions.drop)

    def _do(self, action: Actions) -> None:
        if not self.done:
            _, reward, self.done, *_ = self.world.step(action)
            self.won = reward > 0
