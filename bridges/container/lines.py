"""Tasks as lines of JSON, which share an image and a test command."""

from pathlib import Path

from pydantic import BaseModel

from envrig.utils.errors import EnvrigError
from envrig.utils.identity import data_digest, digest
from envrig.utils.textfiles import read_json_lines

from .assignment import Assignment, Phase


class _Line(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    instruction: str
    id: str = ""
    split: str = ""
    image: str = ""
    test_command: str = ""
    solution: str = ""
    metadata: object = None


def read_lines(file: Path, image: str, test_command: str, tests: str) -> list[Assignment]:
    folder = file.parent / Path(tests).expanduser() if tests else None
    if folder and not folder.is_dir():
        raise EnvrigError(f"env.tests: there is no folder {folder}. Name one beside {file.name}.")
    shared = data_digest(folder) if folder else ""
    assignments = []
    for line in read_json_lines(file, _Line):
        task_id = line.id or digest(line.instruction)[:8]
        for key, value in (("image", line.image or image), ("test_command", line.test_command or test_command)):
            if not value:
                raise EnvrigError(f"{file}: the task '{task_id}' has no {key}. Set env.{key}, or add it to the line.")
        assignments.append(
            Assignment(
                task_id,
                line.instruction,
                digest(line, line.test_command or test_command, shared),
                line.split,
                image=line.image or image,
                verifier=Phase(variables={"TASK_ID": task_id}),
                tests=folder,
                test_command=line.test_command or test_command,
                solution=line.solution,
            )
        )
    return assignments
