"""Names and seeds that depend on content alone: never on a folder, a clock or a process."""

import hashlib
import importlib
import json
import sys
from functools import cache
from pathlib import Path

from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def seed_from(*parts: object) -> int:
    return int(digest(*parts)[:8], 16)


@cache
def source_digest(module_name: str) -> str:
    """A digest of a module's source, or of all source under a package."""
    module = importlib.import_module(module_name)
    if hasattr(module, "__path__"):
        files = [file for folder in module.__path__ for file in Path(folder).rglob("*")]
    else:
        files = [Path(str(module.__file__))]
    sources = (file.read_bytes().replace(b"\r\n", b"\n") for file in files if file.suffix in (".py", ".sql"))
    return digest(sorted(hashlib.sha256(source).hexdigest() for source in sources))


def code_version(cls: type) -> str:
    """Changes with the source of a class or its bases: a user's whole package, or one of our subpackages."""
    homes = {_home_of(base.__module__) for base in getattr(cls, "__mro__", [cls])}
    return digest([source_digest(home) for home in sorted(homes - sys.stdlib_module_names)])


def _home_of(module: str) -> str:
    parts = module.split(".")
    depth = 1 if parts[0] != "envrig" else 3 if parts[1:2] == ["bridges"] else 2
    return ".".join(parts[:depth])


def data_digest(path: Path) -> str:
    """A digest of a file, or of all files under a folder."""
    contents = []
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as stream:
                contents.append((file.relative_to(path).as_posix(), hashlib.file_digest(stream, "sha256").hexdigest()))
    return digest(contents)
