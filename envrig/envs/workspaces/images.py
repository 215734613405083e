"""Which images a Dockerfile builds on, and a version for each that stays the same when the image is pulled.

The version is the image's id. A name that is asked about before its image is here gets a random stand-in, which then
means the first image to arrive under that name. No other machine has the same one, since it may pull another image.
"""

import os
import re
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from envrig.utils.errors import EnvrigError

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^}]*))?\})")
_SOURCE = re.compile(r"--from=(\S+)|--mount=(?:\S*,)?from=([^\s,]+)")
_TABLE = "CREATE TABLE IF NOT EXISTS images (name TEXT PRIMARY KEY, stand_in TEXT, first_id TEXT, last_id TEXT)"
_PULLS = "CREATE TABLE IF NOT EXISTS pulls (name TEXT PRIMARY KEY, id TEXT, used REAL)"
_SEEN = """INSERT INTO images VALUES (:name, iif(:id IS NULL, :stand_in, NULL), :id, :id)
    ON CONFLICT (name) DO UPDATE SET first_id = coalesce(first_id, :id), last_id = coalesce(:id, last_id)"""
_ARRIVED = "UPDATE images SET first_id = coalesce(first_id, :id), last_id = :id WHERE name = :name"
_VERSION = "SELECT iif(stand_in IS NOT NULL AND first_id IS last_id, stand_in, last_id) FROM images WHERE name = ?"


def base_images(folder: Path, arguments: Mapping[str, str]) -> list[str]:
    """Those that it takes FROM or copies from, without its own stages."""
    text = (folder / "Dockerfile").read_text(encoding="utf-8-sig", errors="replace")
    # Without comments and inline files, in which a line of Python or SQL may start with "from".
    text = re.sub(r"(?m)^\s*#.*\n?", "", text)
    text = re.sub(r"""(?ms)<<-?["']?(\w+)["']?.*?^\t*\1$""", "", text)
    values: dict[str, str] = {}
    images, stages = list[str](), {"scratch"}
    started = False
    for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
        instruction, *words = line.split() or [""]
        named, stage = [], ""
        if instruction.upper() == "ARG" and not started:  # later ones cannot change a FROM
            for name, _, default in (word.partition("=") for word in words):
                values[name] = arguments.get(name, _expand_variables(default.strip("\"'"), values))
        elif instruction.upper() == "FROM":
            words = [word for word in words if not word.startswith("--")]
            named, stage, started = words[:1], "".join(words[2:3]).lower(), True
        elif instruction.upper() in ("COPY", "RUN"):
            named = [found[1] or found[2] for found in map(_SOURCE.match, words) if found]
        for image in (_expand_variables(each.strip("\"'"), values) for each in named):
            if image and not image.isdecimal() and image.lower() not in stages:
                images.append(image)
        stages.add(stage)
    return list(dict.fromkeys(images))


def _expand_variables(text: str, values: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        known, operator, alternative = values.get(found[1] or found[2], ""), found[3], found[4]
        if (operator == "-" and not known) or (operator == "+" and known):
            return alternative
        return known

    return _VARIABLE.sub(value, text)


def versions_of(ids: Mapping[str, str | None]) -> dict[str, str]:
    """By name, from the id that each has now. One that has been removed keeps the version that it had."""
    if not ids:
        return {}
    with _database() as database:
        seen = ({"name": name, "id": each, "stand_in": secrets.token_hex(16)} for name, each in ids.items())
        database.executemany(_SEEN, seen)
        return {name: database.execute(_VERSION, [name]).fetchone()[0] for name in ids}


def record_image_id(name: str, image_id: str) -> None:
    """So that a stand-in means the image that was played, even if another takes its name before the next listing."""
    if _database_path().is_file():
        with _database() as database:
            database.execute(_ARRIVED, {"name": name, "id": image_id})


def record_pull(name: str, image_id: str) -> None:
    with _database() as database:
        database.execute("INSERT OR REPLACE INTO pulls VALUES (?, ?, ?)", [name, image_id, time.time()])


def record_use(name: str) -> None:
    with _database() as database:
        database.execute("UPDATE pulls SET used = ? WHERE name = ?", [time.time(), name])


def pulled_images() -> list[tuple[str, str]]:
    """The names and ids of those that envrig pulled, the last used first."""
    with _database() as database:
        return database.execute("SELECT name, id FROM pulls ORDER BY used DESC").fetchall()


def _database_path() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "envrig" / "images.sqlite"


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    try:
        _database_path().parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(_database_path(), timeout=60)) as database, database:
            database.execute(_TABLE)
            database.execute(_PULLS)
            yield database
    except (sqlite3.Error, OSError) as error:
        raise EnvrigError(
            f"cannot keep the versions of images in {_database_path()}: {error}. XDG_CACHE_HOME can name another place."
        ) from error
