"""TextWorld's Simple Game: find one food in a house, and cook it. python simple.py FOLDER [TRAIN TEST] makes games."""

import json
import random
import sys
from pathlib import Path

import textworld
from cooking import Cooking
from textworld.challenges import simple

from envrig import Task


class Simple(Cooking):
    def tasks(self) -> list[Task]:
        games = {task_id: json.loads(path.with_suffix(".json").read_bytes()) for task_id, path in self.games.items()}
        return [Task(task_id, game["objective"], task_id.split("/")[0]) for task_id, game in games.items()]


def make_game(folder: Path, split: str, number: int) -> None:
    options = textworld.GameOptions()
    options.seeds = random.Random(f"{split} {number}").randrange(2**31)
    options.path = str(folder / split / f"{number:03}.z8")
    # The test split asks for foods that the training split lacks.
    settings = {"rewards": "sparse", "goal": "brief", "test": split == "test"}
    textworld.generator.compile_game(simple.make(settings, options), options)


if __name__ == "__main__":
    for split, count in zip(("train", "test"), map(int, sys.argv[2:] or (60, 30)), strict=True):
        for number in range(count):
            make_game(Path(sys.argv[1]), split, number)
