"""TextWorld's cooking games as an environment of your own. `make_games.py` fills the folder that it reads."""

import re
from pathlib import Path

import textworld

import envrig
from envrig import Action, Observation, Task, Tool, Verdict

WANTED = textworld.EnvInfos(admissible_commands=True, won=True, extras=["walkthrough"])
GOAL = (  # the objective that TextWorld gives every cooking game
    "You are hungry! Let's cook a delicious meal. Check the cookbook in the kitchen for the recipe. "
    "Once done, enjoy your meal!"
)


class Cooking(envrig.Environment):
    def __init__(self, data: str) -> None:
        self.games = {f"{path.parent.name}/{path.stem}": path for path in sorted(Path(data).glob("*/*.z8"))}
        self.game, self.loaded = None, None

    def tasks(self) -> list[Task]:
        return [Task(task_id, GOAL, task_id.split("/")[0]) for task_id in self.games]

    def tools(self) -> list[Tool]:
        return [envrig.TEXT_TOOL]

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        if self.loaded != task_id:
            self.close()
            self.game, self.loaded = textworld.start(str(self.games[task_id]), WANTED), task_id
        self.game.reset()
        return self._send("look")  # the opening text is mostly a banner

    def step(self, action: Action) -> Observation:
        # The interpreter also obeys "save" and "restart", so it gets listed commands alone.
        if action.command not in self.now.admissible_commands:
            return Observation("You cannot do that.", self.now.admissible_commands, error="not a listed command")
        return self._send(action.command)

    def verdict(self) -> Verdict:
        return Verdict.of(self.now.won)

    def solution(self) -> list[Action]:
        return [Action.do(command) for command in self.now["extra.walkthrough"]]

    def close(self) -> None:
        if self.game:
            self.game.close()
        self.game, self.loaded = None, None

    def _send(self, command: str) -> Observation:
        self.now, _, done = self.game.step(command)
        text = re.sub(r"\n>.*", "", self.now.feedback, flags=re.DOTALL).strip()  # the prompt and the status line
        return Observation(text, self.now.admissible_commands, done=done)
