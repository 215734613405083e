"""What a workspace is, and what all kinds of workspace share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from envrig.utils.errors import DiskFullError, EnvrigError
from envrig.utils.identity import walk_files

# A write that failed has often removed its part of a file, and so a full disk shows a little free space.
_MIN_BYTES, _MIN_SHARE, _MIN_FILES = 256_000_000, 0.05, 100
_FILLED_BY_AGENT_BYTES = 10_000_000_000
MAX_OUTPUT_BYTES = 32_000_000
MAX_FILE_BYTES = 64_000_000
KILLED = 137
_FULL_DISK_MESSAGES = (b"No space left on device", b"Disk quota exceeded", b"disk is full")


class Disk(NamedTuple):
    """Sizes are in bytes. A file system that does not count its files has 0 for both of those."""

    free: int
    size: int
    free_files: int
    files: int

    @classmethod
    def under(cls, path: str | Path) -> Self:
        found = os.statvfs(path)
        return cls(found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize, found.f_favail, found.f_files)

    @property
    def is_full(self) -> bool:
        return self.free < min(_MIN_BYTES, _MIN_SHARE * self.size) or self.free_files < _MIN_FILES < self.files

    def is_filled_by(self, written: int) -> bool:
        return written >= min(_FILLED_BY_AGENT_BYTES, self.size / 2)

    def full_error(self, owner: str) -> DiskFullError:
        left = f"{self.free / 1e6:,.0f} MB" + (f" and {self.free_files:,} files" if self.files else "")
        return DiskFullError(f"the disk of {owner} is full, with room for {left}. Free some, and run again.")


class FileTooLargeError(EnvrigError):
    """A workspace holds a file that is past `MAX_FILE_BYTES`."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is larger than {MAX_FILE_BYTES:,} bytes.")


@dataclass(frozen=True)
class WorkspaceSpec:
    """What to start. An empty `workdir` is the image's own, and `cpus` may be a fraction."""

    image: str
    workdir: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    network: bool = False
    memory_mb: int = 2048
    cpus: float | None = None
    processes: int = 512
    capabilities: tuple[str, ...] = ()
    max_images: int | None = None


@dataclass(frozen=True)
class CommandResult:
    """Both output streams in one. `stopped` names the limit that ended the command, which then has no exit code."""

    output: bytes
    exit_code: int | None
    stopped: Literal["time", "output"] | None = None

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace").replace("\0", "\ufffd")

    @property
    def reports_full_disk(self) -> bool:
        return any(message in self.output for message in _FULL_DISK_MESSAGES)


class Workspace(ABC):
    """A place to run commands. Whatever a command does is a result; only an error of the workspace itself raises.

    Paths are POSIX, and absolute.
    """

    def __init__(self, spec: WorkspaceSpec) -> None:
        self.spec = spec

    @abstractmethod
    def run(
        self, command: str, seconds: float, *, user: str = "", variables: Mapping[str, str] | None = None
    ) -> CommandResult:
        """Run a command in a new shell. Stop it, and all other processes, after `seconds` or too much output."""

    @abstractmethod
    def put(self, files: Mapping[str, bytes]) -> None:
        """Write files that anyone may change and execute, with the folders that they need."""

    @abstractmethod
    def get(self, path: str) -> bytes | None:
        """A plain file's content. None if there is none, or only a link or a folder."""

    @abstractmethod
    def end_processes(self) -> None:
        """Kill all that commands have left running, and keep the files."""

    @abstractmethod
    def close(self) -> None:
        """Remove the workspace."""

    def run_entrypoint(self) -> bool:
        """Run the image's ENTRYPOINT, if it has one. Returns whether that has left a service running."""
        return False

    def locate(self, path: str) -> str:
        """What a command has to call a path of `put` or `get`."""
        return path

    def disk(self) -> Disk | None:
        """The one that holds the work folder. None if that cannot be found out."""
        printed = self.run("stat -f -c '%a %b %S %d %c' .", 60).text
        if not (numbers := re.search(r"^(\d+) (\d+) (\d+) (\d+) (\d+)$", printed, re.MULTILINE)):
            return None
        free, blocks, block_size, free_files, files = map(int, numbers.groups())
        return Disk(free * block_size, blocks * block_size, free_files, files)

    def written_bytes(self) -> int:
        """What its own files take of that disk, where that is known."""
        return 0

    def has_filled_its_disk(self) -> bool:
        with suppress(EnvrigError):  # it is asked after an error, which may have left no workspace to ask
            return bool((disk := self.disk()) and disk.is_full and disk.is_filled_by(self.written_bytes()))
        return False

    def check_disk_space(self, beside: "Workspace | None" = None) -> None:
        """Call after a failure. Raises DiskFullError if the disk is full, unless the episode clearly filled it.

        Args:
            beside: Another workspace of the same episode.
        """
        disk = self.disk()
        if disk and disk.is_full and not disk.is_filled_by(sum(w.written_bytes() for w in (self, beside) if w)):
            raise disk.full_error("the workspace")

    @classmethod  # noqa: B027
    def tidy_up(cls) -> None:
        """Remove the workspaces of processes that have died."""

    @classmethod
    def image_version(cls, image: str) -> str:
        """Changes with the image's content."""
        return image

    @classmethod
    def image_versions(cls, images: Collection[str], fetch: bool = True) -> dict[str, str]:
        """The version of each. Without `fetch`, none is downloaded for that."""
        return {image: cls.image_version(image) for image in images}

    @classmethod
    def build(cls, folder: Path, arguments: Mapping[str, str], seconds: float) -> str:
        """The name of an image that is built from the Dockerfile in `folder`."""
        raise EnvrigError(f"the workspace {cls.__name__} builds no images. Name a ready one, or use a container.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read_limited(chunks: Iterable[bytes], max_bytes: int) -> tuple[bytes, bool]:
    """What was read, and whether the reading was cut short."""
    read = bytearray()
    for chunk in chunks:
        read += chunk
        if len(read) > max_bytes:
            return bytes(read), True
    return bytes(read), False


def shell_argv(command: str) -> list[str]:
    """Bash where there is one, which small images lack."""
    return ["/bin/sh", "-c", 'exec 2>&1; [ -x /bin/bash ] && exec /bin/bash -c "$0"; exec /bin/sh -c "$0"', command]


def files_under(folder: Path, target: str) -> dict[str, bytes]:
    """A folder of this machine, as `Workspace.put` takes it."""
    return {f"{target}/{file.relative_to(folder).as_posix()}": file.read_bytes() for file in sorted(walk_files(folder))}


def failure_of(result: CommandResult) -> str | None:
    if result.exit_code == 0:
        return None
    how = f"stopped by the {result.stopped} limit" if result.stopped else f"exit code {result.exit_code}"
    return f"{how}: {result.text[-1500:].strip()}"


def run_checked(workspace: Workspace, command: str, purpose: str, user: str = "") -> str:
    """For a bridge's own commands, whose failure is an error and not the agent's."""
    result = workspace.run(command, 600, user=user)
    if failure := failure_of(result):
        workspace.check_disk_space()
        raise EnvrigError(f"could not {purpose}: {failure}")
    return result.text
