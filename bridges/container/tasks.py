"""What a task is, and how one is read from a line of JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveFloat

from envrig import EnvrigError
from envrig.utils.identity import data_digest, digest
from envrig.utils.textfiles import read_json_lines


class Phase(BaseModel, extra="allow", coerce_numbers_to_str=True):
    """How the agent's commands run, or the tests. The fields are Harbor's."""

    timeout_sec: PositiveFloat | None = None
    user: str = ""
    env: dict[str, str] = {}


class Artifact(BaseModel):
    """A file or folder that goes from the agent's container to that of the tests."""

    source: str
    exclude: list[str] = []
    service: str | None = None


@dataclass(frozen=True)
class Grader:
    """A container for the tests alone. Its image has them built in, unless the task has `tests`."""

    image: str | Path
    build_seconds: float
    spec: dict[str, Any]
    artifacts: list[Artifact]


@dataclass(frozen=True)
class TaskConfig:
    """One task, in whichever form it was given.

    Attributes:
        version: A digest of all that was read for it.
        image: The name of its image, or the folder to build that from.
        spec: Fields of a WorkspaceSpec.
        files: A folder to copy into the work folder.
        grader: Without one, the tests run in the agent's container.
        test_command: Its exit code decides. Without one, `tests/test.sh` writes a reward.
        solution: The command of the reference, which may use the files in `solution_files`.
        error: Why it cannot be played.
    """

    id: str
    instruction: str
    version: str
    split: str = ""
    image: str | Path = ""
    build_seconds: float = 600
    spec: dict[str, Any] = field(default_factory=dict)
    files: Path | None = None
    grader: Grader | None = None
    agent: Phase = field(default_factory=Phase)
    verifier: Phase = field(default_factory=Phase)
    tests: Path | None = None
    test_command: str = ""
    solution: str = ""
    solution_files: Path | None = None
    error: str = ""


class _Line(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    instruction: str
    id: str = ""
    split: str = ""
    image: str = ""
    test_command: str = ""
    solution: str = ""
    metadata: object = None


def read_lines(file: Path, image: str, test_command: str, tests: str) -> list[TaskConfig]:
    """The other arguments are defaults for all lines."""
    folder = file.parent / Path(tests).expanduser() if tests else None
    if folder and not folder.is_dir():
        raise EnvrigError(f"env.tests: there is no folder {folder}. Name one beside {file.name}.")
    shared = data_digest(folder) if folder else ""
    configs = []
    for line in read_json_lines(file, _Line):
        task_id = line.id or digest(line.instruction)[:8]
        for key, value in (("image", line.image or image), ("test_command", line.test_command or test_command)):
            if not value:
                raise EnvrigError(f"{file}: the task '{task_id}' has no {key}. Set env.{key}, or add it to the line.")
        configs.append(
            TaskConfig(
                task_id,
                line.instruction,
                digest(line, line.test_command or test_command, shared),
                line.split,
                image=line.image or image,
                verifier=Phase(env={"TASK_ID": task_id}),
                tests=folder,
                test_command=line.test_command or test_command,
                solution=line.solution,
            )
        )
    return configs
