"""Read tasks from folders in Harbor's format, or from lines of JSON."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError

from envrig import EnvrigError
from envrig.utils.errors import explain
from envrig.utils.identity import data_digest, digest
from envrig.utils.textfiles import lookalike_hint, read_json_lines, read_text

_MAX_BYTES = 1_000_000
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


class Phase(BaseModel, extra="allow", coerce_numbers_to_str=True):
    """How the agent's commands run, or the tests. The fields are Harbor's."""

    timeout_sec: PositiveFloat | None = None
    user: str = ""
    env: dict[str, str] = {}


@dataclass(frozen=True)
class TaskConfig:
    """One task, in whichever form it was given.

    Attributes:
        version: A digest of all that was read for it.
        image: The name of its image, or the folder to build that from.
        spec: Fields of a WorkspaceSpec.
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
    spec: dict[str, object] = field(default_factory=dict)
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


def _megabytes(given: object) -> object:
    size = re.fullmatch(r"([\d.]+) *([KMG])I?B?", str(given).upper())
    return round(float(size[1]) * _MEGABYTES[size[2]]) if size else given


class _Environment(BaseModel, extra="allow", coerce_numbers_to_str=True):
    docker_image: str = ""
    build_timeout_sec: PositiveFloat = 600
    workdir: str = ""
    cpus: PositiveFloat | None = None
    memory_mb: Annotated[PositiveInt | None, BeforeValidator(_megabytes)] = Field(
        default=None, validation_alias=AliasChoices("memory_mb", "memory")
    )
    env: dict[str, str] = {}
    network_mode: Literal["public", "no-network", "allowlist"] = "public"
    allow_internet: bool = True


class _Metadata(BaseModel):
    split: str = ""


class _TaskFile(BaseModel, extra="allow"):
    metadata: _Metadata = _Metadata()
    environment: _Environment = _Environment()
    agent: Phase = Phase()
    verifier: Phase = Phase()


def read_folders(data: Path) -> list[TaskConfig]:
    """Each folder under `data` that holds a task, or `data` itself."""
    return [
        _read_folder(folder, folder.relative_to(data).as_posix() if folder != data else data.name)
        for folder in _task_folders(data)
    ]


def _task_folders(folder: Path) -> Iterator[Path]:
    if (folder / "task.toml").is_file() or (folder / "instruction.md").is_file():
        yield folder
    else:
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.name.startswith("."):
                yield from _task_folders(inner)


def _read_folder(folder: Path, task_id: str) -> TaskConfig:
    """A task that cannot be played is still listed, so that it is named as broken and the others run."""
    version = data_digest(folder)
    try:
        settings = _read_task_file(folder / "task.toml")
        if unsupported := _unsupported(folder, settings):
            raise EnvrigError(f"it uses {' and '.join(unsupported)}, which envrig does not support.")
        env = settings.environment
        scripts = [each for each in (folder / "tests/test.sh", folder / "solution/solve.sh") if each.is_file()]
        needed = ["tests/test.sh"] if env.docker_image else ["tests/test.sh", "environment/Dockerfile"]
        if missing := [name for name in needed if not (folder / name).is_file()]:
            raise EnvrigError(f"it has no {' and no '.join(missing)}.")
        if windows := [each.name for each in scripts if each.read_bytes().partition(b"\n")[0].endswith(b"\r")]:
            raise EnvrigError(f"{windows[0]} has Windows line ends, which a shell cannot run. Save it with LF.")
        instruction = read_text(folder / "instruction.md", _MAX_BYTES).strip()
    except EnvrigError as error:
        return TaskConfig(task_id, "", version, error=str(error))
    network = env.allow_internet and env.network_mode == "public"
    spec = {"workdir": env.workdir, "variables": env.env, "cpus": env.cpus, "memory_mb": env.memory_mb}
    return TaskConfig(
        task_id,
        instruction,
        version,
        settings.metadata.split,
        image=env.docker_image or folder / "environment",
        build_seconds=env.build_timeout_sec,
        spec={**spec, "network": network},
        agent=settings.agent,
        verifier=settings.verifier,
        tests=folder / "tests",
        solution="bash /solution/solve.sh" if len(scripts) == 2 else "",
        solution_files=folder / "solution",
    )


def _read_task_file(file: Path) -> _TaskFile:
    text = read_text(file, _MAX_BYTES)
    try:
        return _TaskFile.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise EnvrigError(f"task.toml is not valid TOML: {error}{lookalike_hint(text)}") from error
    except ValidationError as error:
        raise EnvrigError(f"task.toml: {explain(error)}") from error


def _unsupported(folder: Path, settings: _TaskFile) -> list[str]:
    given: dict[str, Any] = settings.model_dump()
    env, verifier = given["environment"], given["verifier"]
    variables = [value for part in (env, given["agent"], verifier) for value in part["env"].values()]
    features = {
        "a Compose file": any((folder / "environment").glob("*compose.y*ml")),
        "steps": given.get("steps"),
        "MCP servers (mcp_servers)": env.get("mcp_servers"),
        "GPUs (gpus)": env.get("gpus") or env.get("tpu"),
        "Windows (os)": str(env.get("os")).lower() == "windows",
        "a health check (healthcheck)": env.get("healthcheck"),
        "a separate verifier container": verifier.get("environment") or verifier.get("environment_mode") == "separate",
        "a network allowlist": env["network_mode"] == "allowlist",
        "a network_mode for one phase": given["agent"].get("network_mode") or verifier.get("network_mode"),
        "variables for the agent or the solution alone": given["agent"]["env"] or given.get("solution", {}).get("env"),
        "variables of the host (${...})": any("${" in value for value in variables),
    }
    return [name for name, used in features.items() if used]
