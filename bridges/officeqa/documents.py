"""A folder that the agent may read, and never leave."""

from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from operator import attrgetter
from pathlib import Path

from envrig.core.toolbox import ToolError
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import data_digest, digest

_STAMP = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")


class Documents:
    def __init__(self, folder: Path) -> None:
        root = folder.resolve()
        inside = (path for path in sorted(root.rglob("*")) if path.is_file() and path.resolve().is_relative_to(root))
        # The agent's text only ever picks from this list, and never becomes a path.
        self.files = {path.relative_to(root).as_posix(): path.resolve() for path in inside}
        if not self.files:
            raise EnvrigError(f"there are no documents in {folder}. Name their folder in env.documents.")

    @property
    def version(self) -> str:
        """Any document may decide any question, since the agent can search them all."""
        return digest({name: _content(path, _STAMP(path.stat())) for name, path in self.files.items()})

    def matching(self, pattern: str) -> list[str]:
        pattern = _inside(pattern).removeprefix("**/")
        wanted = (pattern, f"{pattern.rstrip('/')}/*", f"*/{pattern}") if pattern not in ("", ".") else ("*",)
        return [name for name in self.files if name == pattern or any(fnmatch(name, each) for each in wanted)]

    def lines(self, name: str) -> Iterator[tuple[int, str]]:
        if (name := _inside(name)) not in self.files:
            raise ToolError(f"The documents folder has no file {name!r:.200}.")
        with self.files[name].open(encoding="utf-8-sig", errors="replace") as stream:
            yield from enumerate((line.rstrip("\n") for line in stream), start=1)


@cache
def _content(path: Path, stamp: object) -> str:
    """Read once for all the environments of a process, until the file changes."""
    return data_digest(path)


def _inside(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in path.split("/") or len(path) > 500:
        raise ToolError("Only paths inside the documents folder are allowed, written from there.")
    return path.removeprefix("./")
