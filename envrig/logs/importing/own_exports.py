"""Know a store's own exports when they come back among its logs."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from envrig.logs.formats.exported import Exported
from envrig.logs.formats.transcript import Transcript
from envrig.results.store.query import query_store
from envrig.utils.identity import digest

_OUR_CALL = re.compile(r"call_\d+_\d+")
_PLAYED = "SELECT episode_id, outcome, steps, seconds FROM episodes WHERE stage <> 'import'"


class OwnExports:
    """A line for fine-tuning has no room for an id, so it is known by being what the store would write.

    Args:
        store: Read only once a record looks like an export.
        chats: Gives the messages that `export wins` writes for the store's episodes.
    """

    def __init__(self, store: Path, chats: Callable[[Path], Iterable[object]]) -> None:
        self._store, self._chats = store, chats

    def has(self, record: dict[str, Any], read: Transcript | Exported) -> bool:
        """An imported episode's ATIF file is left out here: it has the episode's id, and is known by that."""
        if isinstance(read, Exported):
            about = read.about
            played = about.episode_id, read.whole.outcome, about.steps, about.seconds
            return about.stage != "import" and played in self._played
        ids = (call.id for _, calls in read.turns for call in calls if call.id)
        return len(record) == 1 and all(map(_OUR_CALL.fullmatch, ids)) and digest(record.get("messages")) in self._lines

    @cached_property
    def _played(self) -> set[tuple[Any, ...]]:
        return set(query_store(self._store, _PLAYED).rows)

    @cached_property
    def _lines(self) -> set[str]:
        return set(map(digest, self._chats(self._store)))
