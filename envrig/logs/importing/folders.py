"""The files in a folder that may be logs, by their names."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

SUFFIXES = (".json", ".traj", ".eval", ".jsonl", ".ndjson")
_ROTATED_OR_PACKED = re.compile(r"(?:[.-]\d[\d_.:TZ-]*)?(?:\.gz)?$", re.IGNORECASE)
_NOT_ENTERED = (".git", ".dvc", ".venv")


def plain_name(file: Path) -> Path:
    """`a.jsonl` for `a.jsonl.1`, `a.jsonl-20260131` and `a.jsonl.2.gz`."""
    for end in re.finditer("|".join(map(re.escape, sorted(SUFFIXES, reverse=True))), file.name, re.IGNORECASE):
        if _ROTATED_OR_PACKED.fullmatch(file.name, end.end()):
            return Path(file.name[: end.end()])
    return Path(file.name)


def may_be_log(file: Path) -> bool:
    return plain_name(file).suffix.lower() in SUFFIXES


def entries_in(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Every file under it, and the folders of tools that are not entered. Links are followed, but not in a circle."""
    seen = set()
    for place, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        real = Path(place).resolve()
        # A link to a folder above would bring in all that lies beside this one.
        if real in seen or real in folder.resolve().parents:
            folders.clear()
            yield from () if real in seen else [Path(place)]
            continue
        seen.add(real)
        yield from (Path(place, name) for name in (*files, *(name for name in folders if name in _NOT_ENTERED)))
        folders[:] = sorted(name for name in folders if name not in _NOT_ENTERED)
