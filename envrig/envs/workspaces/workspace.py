"""What a workspace is."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from envrig.envs.workspaces.disk import Disk
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import walk_files

MAX_OUTPUT_BYTES = 32_000_000
MAX_FILE_BYTES = 64_000_000
KILLED = 137
_NO_ROOM = (b"No space left on device", b"Disk quota exceeded", b"disk is full")


class FileTooLargeError(EnvrigError):
    """A workspace holds a file that is past `MOST_FILE_BYTES`."""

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
    def tells_of_no_room(self) -> bool:
        return any(words in self.output for words in _NO_ROOM)


class Workspace(ABC):
    """A place to run commands. Whatever a command does is a result; only a fault of the place itself raises.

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

    def locate(self, path: str) -> str:
        """What a command has to call a path of `put` or `get`."""
        return path

    def disk(self) -> Disk | None:
        """The one that holds the work folder. None if that cannot be found out."""
        said = self.run("stat -f -c '%a %b %S %d %c' .", 60).text
        if not (numbers := re.search(r"^(\d+) (\d+) (\d+) (\d+) (\d+)$", said, re.MULTILINE)):
            return None
        free, blocks, block_size, free_files, files = map(int, numbers.groups())
        return Disk(free * block_size, blocks * block_size, free_files, files)

    def written_bytes(self) -> int:
        """What its own files take of that disk, where that is known."""
        return 0

    def has_filled_its_disk(self) -> bool:
        with suppress(EnvrigError):  # it is asked after a fault, which may have left no workspace to ask
            return bool((disk := self.disk()) and disk.is_full and disk.is_filled_by(self.written_bytes()))
        return False

    def require_room(self, beside: "Workspace | None" = None) -> None:
        """Ask after a failure. Raises DiskFullError if the disk is full, unless the episode plainly filled it.

        Args:
            beside: Another workspace of the same episode.
        """
        disk = self.disk()
        if disk and disk.is_full and not disk.is_filled_by(sum(w.written_bytes() for w in (self, beside) if w)):
            raise disk.fault("the workspace")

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


def within_limit(chunks: Iterable[bytes], most: int) -> tuple[bytes, bool]:
    """What was read, and whether the reading was cut short."""
    read = bytearray()
    for chunk in chunks:
        read += chunk
        if len(read) > most:
            return bytes(read), True
    return bytes(read), False


def shell_words(command: str) -> list[str]:
    """Bash where there is one, which small images lack."""
    return ["/bin/sh", "-c", 'exec 2>&1; [ -x /bin/bash ] && exec /bin/bash -c "$0"; exec /bin/sh -c "$0"', command]


def files_under(folder: Path, target: str) -> dict[str, bytes]:
    """A folder of this machine, as `Workspace.put` takes it."""
    return {f"{target}/{file.relative_to(folder).as_posix()}": file.read_bytes() for file in sorted(walk_files(folder))}
