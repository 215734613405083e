"""Recognise a store's own exports when they come back among its logs."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from envrig.core import Episode
from envrig.logs.exporting.chats import possible_wins
from envrig.logs.formats.base import Record
from envrig.logs.formats.exported import EpisodeExtra
from envrig.logs.formats.transcript import Transcript
from envrig.results.store.query import query_store
from envrig.utils.identity import digest

_OUR_CALL = re.compile(r"call_\d+_\d+")
_PLAYED = "SELECT episode_id, outcome, steps, seconds FROM episodes WHERE stage <> 'import'"


class OwnExports:
    """The store is read only once a record looks like an export."""

    def __init__(self, store: Path) -> None:
        self._store = store

    def has_episode(self, about: EpisodeExtra, episode: Episode) -> bool:
        """An imported episode's ATIF file is left out here: it has the episode's id, and is known by that."""
        played = about.episode_id, episode.outcome, about.steps, about.seconds
        return about.stage != "import" and played in self._played

    def has_chat(self, record: Record, transcript: Transcript) -> bool:
        """A line for fine-tuning has no field for an id, so it is known by being what the store would write."""
        ids = (call.id for _, calls in transcript.turns for call in calls if call.id)
        return len(record) == 1 and all(map(_OUR_CALL.fullmatch, ids)) and digest(record.get("messages")) in self._chats

    @cached_property
    def _played(self) -> set[tuple[Any, ...]]:
        return set(query_store(self._store, _PLAYED).rows)

    @cached_property
    def _chats(self) -> set[str]:
        return set(map(digest, possible_wins(self._store)))
