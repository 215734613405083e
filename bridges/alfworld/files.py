"""Find and read ALFWorld's game files."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from envrig import EnvrigError, Task
from envrig.utils.errors import explain

from .game import Facts, Game
from .grammar import TextRenderer, read_grammar
from .pddl import UnsupportedError, name_entities, read_domain, read_problem

GAME_FILE = "game.tw-pddl"
MAX_FILE_BYTES = 5_000_000
_SPLITS = ("train", "valid_train", "valid_seen", "valid_unseen")
_SECTIONS = ("pddl_domain", "grammar", "pddl_problem")
_GOAL_SENTENCE = re.compile(r'Your task is to: ([^"]*)"')
_HOW_TO_GET = (
    "Get the games with `pip install alfworld && alfworld-download`, which fills ~/.cache/alfworld, "
    "or leave env.data empty for generated tasks."
)


@dataclass(frozen=True)
class GameFile:
    path: Path
    task: Task
    sections: dict[str, str]

    def game(self) -> Game:
        """The game for the native engine."""
        try:
            rules = read_domain(self.sections["pddl_domain"])
            facts, goal = read_problem(self.sections["pddl_problem"])
            names = name_entities({entity for fact in facts for entity in fact[1:]})
            game = Game(Facts(facts), names, goal, read_grammar(self.sections["grammar"], rules.actions), rules)
            if len(game.start.of("atlocation")) != 1:
                raise ValueError("it must place exactly one agent")
            TextRenderer(game.grammar, names, game.start).render("#intro#", {})
        except UnsupportedError as error:
            raise EnvrigError(
                f"the native engine cannot play {self.path}: {error}. Set env.engine to official, "
                "after installing the alfworld extra: pip install -e '.[alfworld]' in envrig's folder."
            ) from error
        except KeyError as error:
            raise _broken(self.path, f"its grammar lacks {error}") from error
        except ValidationError as error:
            raise _broken(self.path, f"in its grammar, {explain(error)}") from error
        except (ValueError, RecursionError) as error:
            raise _broken(self.path, str(error)) from error
        return game


class _UnsolvableError(EnvrigError):
    pass


class GameFolder:
    """A folder of `<split>/<task>/<trial>/game.tw-pddl`, or the folder that holds it as `json_2.1.1`."""

    def __init__(self, data: Path) -> None:
        if not data.is_dir():
            problem = "is a file, not a folder" if data.exists() else "does not exist"
            raise EnvrigError(f"the data folder {data} {problem}. {_HOW_TO_GET}")
        self._root = data / "json_2.1.1" if (data / "json_2.1.1").is_dir() else data
        present = [split for split in _SPLITS if next(self._paths(split), None)]
        if not present:
            raise EnvrigError(
                f"{data} holds no games: expected <split>/<task>/<trial>/{GAME_FILE}, "
                f"where <split> is one of {', '.join(_SPLITS)}. {_HOW_TO_GET}"
            )
        self.training_split = "valid_train" if "train" not in present and "valid_train" in present else "train"
        self._splits = [split for split in present if split == self.training_split or not split.endswith("train")]

    def all(self) -> Iterator[GameFile]:
        """The games that the official loader would play."""
        for split in self._splits:
            for path in sorted(self._paths(split)):
                task_id = path.parent.relative_to(self._root).as_posix()
                if "movable" not in task_id and "Sliced" not in task_id:
                    with suppress(_UnsolvableError):
                        yield self.read(task_id)

    def read(self, task_id: str) -> GameFile:
        path = self._root / task_id / GAME_FILE
        if ".." in Path(task_id).parts or Path(task_id).is_absolute() or not path.is_file():
            raise EnvrigError(f"there is no task '{task_id}' under {self._root}. tasks() lists the ids.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise _broken(path, f"it is larger than {MAX_FILE_BYTES:,} bytes")
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise _broken(path, f"it is not valid JSON ({error})") from error
        if not isinstance(content, dict):
            raise _broken(path, "it is not a JSON object")
        if content.get("solvable") is False:
            raise _UnsolvableError(f"{path} is marked as not solvable.")
        for section in _SECTIONS:
            if not isinstance(content.get(section), str):
                raise _broken(path, f"it has no text under '{section}'")
        sections = {section: content[section] for section in _SECTIONS}
        if "solvable" not in content:
            raise _UnsolvableError(f"{path} is not marked as solvable.")
        goal = _GOAL_SENTENCE.search(sections["grammar"])
        if not goal:
            raise _broken(path, "its grammar has no sentence 'Your task is to: ...'")
        version = hashlib.sha256("".join(sections.values()).encode(errors="replace")).hexdigest()[:20]
        task = Task(task_id, goal[1], task_id.split("/")[0], version)
        return GameFile(path, task, sections)

    def _paths(self, split: str) -> Iterator[Path]:
        return self._root.glob(f"{split}/*/*/{GAME_FILE}")


def _broken(path: Path, cause: str) -> EnvrigError:
    return EnvrigError(f"the game file {path} is broken: {cause}. Restore it or remove it.")
