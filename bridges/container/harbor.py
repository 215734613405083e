"""Read tasks from folders in Harbor's format."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError

from envrig import EnvrigError
from envrig.utils.errors import explain
from envrig.utils.identity import data_digest
from envrig.utils.textfiles import lookalike_hint, read_text

from .tasks import Artifact, Grader, Phase, TaskConfig

_MAX_BYTES = 1_000_000
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}
# These comments mark a benchmark's files for those who filter training data. Harbor shows them to no agent.
_CANARIES = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t\r]*(?:\n|\Z))+", re.IGNORECASE)
_WITH_DEFAULT = re.compile(r"\$\{\w+:-([^}]*)\}")


def _megabytes(given: object) -> object:
    size = re.fullmatch(r"([\d.]+) *([KMG])I?B?", str(given).upper())
    return round(float(size[1]) * _MEGABYTES[size[2]]) if size else given


def _as_table(given: object) -> object:
    return {"source": given} if isinstance(given, str) else given


def _with_defaults(variables: dict[str, str]) -> dict[str, str]:
    """No value comes from the host."""
    return {name: _WITH_DEFAULT.sub(r"\1", value) for name, value in variables.items()}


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

    @property
    def spec(self) -> dict[str, Any]:
        network = self.allow_internet and self.network_mode == "public"
        limits = {"cpus": self.cpus, "memory_mb": self.memory_mb, "network": network}
        return {"workdir": self.workdir, "variables": _with_defaults(self.env), **limits}


class _Verifier(Phase):
    environment_mode: Literal["shared", "separate"] | None = None
    environment: _Environment | None = None


class _Metadata(BaseModel):
    split: str = ""


class _TaskFile(BaseModel, extra="allow"):
    metadata: _Metadata = _Metadata()
    environment: _Environment = _Environment()
    agent: Phase = Phase()
    verifier: _Verifier = _Verifier()
    artifacts: list[Annotated[Artifact, BeforeValidator(_as_table)]] = []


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
        instruction = _CANARIES.sub("", read_text(folder / "instruction.md", _MAX_BYTES)).strip()
    except EnvrigError as error:
        return TaskConfig(task_id, "", version, error=str(error))
    grader, own_image = _grader(folder, settings), env.docker_image or folder / "environment"
    has_files = (folder / "environment").is_dir() and not (folder / "environment/Dockerfile").is_file()
    return TaskConfig(
        task_id,
        instruction,
        version,
        settings.metadata.split,
        image=own_image,
        build_seconds=env.build_timeout_sec,
        spec=env.spec,
        files=folder / "environment" if has_files else None,
        grader=grader and replace(grader, image=grader.image or own_image),
        agent=settings.agent,
        verifier=settings.verifier.model_copy(update={"env": _with_defaults(settings.verifier.env)}),
        tests=None if grader and grader.image else folder / "tests",
        solution="bash /solution/solve.sh" if len(scripts) == 2 else "",
        solution_files=folder / "solution",
    )


def _grader(folder: Path, settings: _TaskFile) -> Grader | None:
    """Its image is empty where the tests have none of their own."""
    own = settings.verifier.environment
    if (settings.verifier.environment_mode or ("separate" if own else "shared")) == "shared":
        return None
    image = (own and own.docker_image) or (folder / "tests" if (folder / "tests/Dockerfile").is_file() else "")
    env = own or settings.environment
    return Grader(image, env.build_timeout_sec, env.spec, [Artifact(source="/logs/artifacts"), *settings.artifacts])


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
    parts = env, given["agent"], verifier, verifier["environment"] or env
    variables = [value for part in parts for value in _with_defaults(part["env"]).values()]
    artifacts = grader.artifacts if (grader := _grader(folder, settings)) else []
    built = ["environment", "tests"] if grader else ["environment"]
    features = {
        "a Compose file": any(any((folder / name).glob("*compose.y*ml")) for name in built),
        "steps": given.get("steps"),
        "MCP servers (mcp_servers)": env.get("mcp_servers"),
        "GPUs (gpus)": env.get("gpus") or env.get("tpu"),
        "Windows (os)": str(env.get("os")).lower() == "windows",
        "a health check (healthcheck)": env.get("healthcheck"),
        "commands that collect artifacts (collect)": verifier.get("collect"),
        "artifacts of another service": any(each.service not in (None, "main") for each in artifacts),
        "artifacts with a relative path": any(not each.source.startswith("/") for each in artifacts),
        "a network allowlist": "allowlist" in (env["network_mode"], parts[-1]["network_mode"]),
        "a network_mode for one phase": given["agent"].get("network_mode") or verifier.get("network_mode"),
        "variables for the agent or the solution alone": given["agent"]["env"] or given.get("solution", {}).get("env"),
        "variables of the host (${...})": any("${" in value for value in variables),
    }
    return [name for name, used in features.items() if used]
