"""Tasks in Harbor's folder format."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError

from envrig.utils.errors import EnvrigError, explain
from envrig.utils.identity import data_digest
from envrig.utils.textfiles import lookalike_hint, read_text

from .assignment import Assignment, Phase

_MAX_BYTES = 1_000_000
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


def _megabytes(given: object) -> object:
    size = re.fullmatch(r"([\d.]+) *([KMG])I?B?", str(given).upper())
    return round(float(size[1]) * _MEGABYTES[size[2]]) if size else given


class _Phase(BaseModel, extra="allow", coerce_numbers_to_str=True):
    timeout_sec: PositiveFloat | None = None
    user: str = ""
    env: dict[str, str] = {}

    @property
    def phase(self) -> Phase:
        return Phase(self.timeout_sec, self.user, self.env)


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
    agent: _Phase = _Phase()
    verifier: _Phase = _Phase()


def read_folders(data: Path) -> list[Assignment]:
    """Each folder under `data` that holds a task, or `data` itself."""
    return [
        _assignment(folder, folder.relative_to(data).as_posix() if folder != data else data.name)
        for folder in _find(data)
    ]


def _find(folder: Path) -> Iterator[Path]:
    if (folder / "task.toml").is_file() or (folder / "instruction.md").is_file():
        yield folder
    else:
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.name.startswith("."):
                yield from _find(inner)


def _assignment(folder: Path, task_id: str) -> Assignment:
    """A task that cannot be played is still listed, so that it is named as broken and the others run."""
    version = data_digest(folder)
    try:
        settings = _settings(folder / "task.toml")
        if unsupported := _unsupported(folder, settings):
            raise EnvrigError(f"it uses {' and '.join(unsupported)}, which envrig does not support.")
        world = settings.environment
        scripts = [each for each in (folder / "tests/test.sh", folder / "solution/solve.sh") if each.is_file()]
        needed = ["tests/test.sh"] + ["environment/Dockerfile"] * (not world.docker_image)
        if missing := [name for name in needed if not (folder / name).is_file()]:
            raise EnvrigError(f"it has no {' and no '.join(missing)}.")
        if windows := [each.name for each in scripts if each.read_bytes().partition(b"\n")[0].endswith(b"\r")]:
            raise EnvrigError(f"{windows[0]} has Windows line ends, which a shell cannot run. Save it with LF.")
        instruction = read_text(folder / "instruction.md", _MAX_BYTES).strip()
    except EnvrigError as error:
        return Assignment(task_id, "", version, refusal=str(error))
    network = world.allow_internet and world.network_mode == "public"
    wants = {"workdir": world.workdir, "variables": world.env, "cpus": world.cpus, "memory_mb": world.memory_mb}
    return Assignment(
        task_id,
        instruction,
        version,
        settings.metadata.split,
        image=world.docker_image or folder / "environment",
        build_seconds=world.build_timeout_sec,
        wants={**wants, "network": network},
        agent=settings.agent.phase,
        verifier=settings.verifier.phase,
        tests=folder / "tests",
        solution="bash /solution/solve.sh" if len(scripts) == 2 else "",
        solution_files=folder / "solution",
    )


def _settings(file: Path) -> _TaskFile:
    text = read_text(file, _MAX_BYTES)
    try:
        return _TaskFile.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise EnvrigError(f"task.toml is not valid TOML: {error}{lookalike_hint(text)}") from error
    except ValidationError as error:
        raise EnvrigError(f"task.toml: {explain(error)}") from error


def _unsupported(folder: Path, settings: _TaskFile) -> list[str]:
    given: dict[str, Any] = settings.model_dump()
    world, verifier = given["environment"], given["verifier"]
    variables = [value for part in (world, given["agent"], verifier) for value in part["env"].values()]
    features = {
        "a Compose file": any((folder / "environment").glob("*compose.y*ml")),
        "steps": given.get("steps"),
        "MCP servers (mcp_servers)": world.get("mcp_servers"),
        "GPUs (gpus)": world.get("gpus") or world.get("tpu"),
        "Windows (os)": str(world.get("os")).lower() == "windows",
        "a health check (healthcheck)": world.get("healthcheck"),
        "a separate verifier container": verifier.get("environment") or verifier.get("environment_mode") == "separate",
        "a network allowlist": world["network_mode"] == "allowlist",
        "a network_mode for one phase": given["agent"].get("network_mode") or verifier.get("network_mode"),
        "variables for the agent or the solution alone": given["agent"]["env"] or given.get("solution", {}).get("env"),
        "variables of the host (${...})": any("${" in value for value in variables),
    }
    return [name for name, used in features.items() if used]
