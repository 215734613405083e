"""Names and seeds that depend on content alone: never on a folder, a clock or a process."""

import ast
import hashlib
import importlib
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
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
    """A digest of a module's source or of all source under a package, with the user's own modules that it imports."""
    module = importlib.import_module(module_name)
    places = [Path(place) for place in getattr(module, "__path__", None) or [str(module.__file__)]]
    if module_name.split(".")[0] == "envrig" or places[0].parent.name in ("site-packages", "dist-packages"):
        return _digest_of(file for place in places for file in _sources_at(place))
    return files_digest(*places)


def files_digest(*places: Path) -> str:
    """A digest of Python files or packages, and of those beside them that they import."""
    found: set[Path] = set()
    waiting = list(places)
    while waiting:
        for file in set(_sources_at(waiting.pop())) - found:
            found.add(file)
            beside = (places[0].parent / name for name in _imported_by(file) if name != "envrig")
            waiting += [each for place in beside for each in (place, place.with_suffix(".py")) if each.exists()]
    return _digest_of(found)


def _sources_at(place: Path) -> list[Path]:
    return [file for file in walk_files(place) if file.suffix in (".py", ".sql")]


def _imported_by(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # what cannot be parsed imports nothing
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.split(".")[0]


def _digest_of(files: Iterable[Path]) -> str:
    return digest(sorted(hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest() for file in files))


def code_version(code: object, named_in: str = "builtins") -> str:
    """Changes with the source of a function or a class and its bases: a user's whole package, or one of ours."""
    modules = {named_in, *(getattr(each, "__module__", named_in) for each in getattr(code, "__mro__", [code]))}
    return digest([source_digest(home) for home in sorted(set(map(_home_of, modules)) - sys.stdlib_module_names)])


def _home_of(module: str) -> str:
    parts = module.split(".")
    depth = 1 if parts[0] != "envrig" else 3 if parts[1:2] == ["bridges"] else 2
    return ".".join(parts[:depth])


def data_digest(path: Path) -> str:
    """A digest of a file, or of all files under a folder, linked ones included."""
    contents = []
    for file in sorted(walk_files(path)):
        with file.open("rb") as stream:
            contents.append((file.relative_to(path).as_posix(), hashlib.file_digest(stream, "sha256").hexdigest()))
    return digest(contents)


def walk_files(place: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if place.is_file():
        yield place
    elif place.is_dir() and (real := place.resolve()) not in above:  # a link may lead back up
        for inner in place.iterdir():
            yield from walk_files(inner, above | {real})
