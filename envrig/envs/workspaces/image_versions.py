"""A version for an image, also before it has been pulled, that stays the same when it arrives.

The version is the image's id. A name that is asked about before its image is here gets a random stand-in, which then
means the first image to arrive under that name. No other machine has the same one, since it may pull another image.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from envrig.utils.errors import EnvrigError

_TABLE = "CREATE TABLE IF NOT EXISTS images (name TEXT PRIMARY KEY, stand_in TEXT, first_id TEXT, last_id TEXT)"
_SEEN = """INSERT INTO images VALUES (:name, iif(:id IS NULL, :stand_in, NULL), :id, :id)
    ON CONFLICT (name) DO UPDATE SET first_id = coalesce(first_id, :id), last_id = coalesce(:id, last_id)"""
_ARRIVED = "UPDATE images SET first_id = coalesce(first_id, :id), last_id = :id WHERE name = :name"
_VERSION = "SELECT iif(stand_in IS NOT NULL AND first_id IS last_id, stand_in, last_id) FROM images WHERE name = ?"


def versions_of(ids: Mapping[str, str | None]) -> dict[str, str]:
    """By name, from the id that each has now. One that has been removed keeps the version that it had."""
    if not ids:
        return {}
    with _records() as records:
        seen = ({"name": name, "id": each, "stand_in": secrets.token_hex(16)} for name, each in ids.items())
        records.executemany(_SEEN, seen)
        return {name: records.execute(_VERSION, [name]).fetchone()[0] for name in ids}


def note_arrival(name: str, image_id: str) -> None:
    """So that a stand-in means the image that was played, even if another takes its name before the next listing."""
    if _file().is_file():
        with _records() as records:
            records.execute(_ARRIVED, {"name": name, "id": image_id})


def _file() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "envrig" / "images.sqlite"


@contextmanager
def _records() -> Iterator[sqlite3.Connection]:
    try:
        _file().parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(_file(), timeout=60)) as records, records:
            records.execute(_TABLE)
            yield records
    except (sqlite3.Error, OSError) as error:
        raise EnvrigError(
            f"cannot keep the versions of images in {_file()}: {error}. XDG_CACHE_HOME can name another place."
        ) from error
