"""Names and seeds that depend on content alone: never on a folder, a clock or a process."""

import hashlib
import importlib
import json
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
    """Changes with a class's source: its module for a user's own, and its whole package for one of ours."""
    package, _, _ = cls.__module__.rpartition(".")
    return source_digest(package if package.startswith("envrig.") else cls.__module__)
