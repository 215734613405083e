"""The curriculum as a pool for someone else's trainer, which plays its episodes one by one."""

import threading
from collections.abc import Sequence
from typing import Any

from envrig.core import Episode, Wrapper
from envrig.core.layers import Variant
from envrig.method.train.curriculum import Curriculum
from envrig.utils.identity import digest

_MAX_OPEN_GROUPS = 1000  # a client may leave any group unfinished


class CurriculumPool:
    """The first `group` resets with one seed get the same task and help, as the rollouts of a group must."""

    def __init__(self, curriculum: Curriculum, group: int) -> None:
        self.entries: Sequence[Wrapper] = [entry.wrapper for entry in curriculum.entries]
        self._curriculum, self._group = curriculum, group
        self._open: dict[tuple[int, ...], list[Variant]] = {}
        self._played: dict[str, list[Episode]] = {}
        self._lock = threading.Lock()

    def choose(self, seed: int, among: Sequence[int]) -> Variant:
        with self._lock:
            key = seed, len(among), among[0]
            if not (left := self._open.pop(key, None)):
                left = self._curriculum.draw(1, seed, among) * self._group
            self._open[key] = left[1:]
            _forget_oldest(self._open)
            return left[0]

    def record(self, variant: Variant, episode: Episode) -> None:
        with self._lock:
            (episodes := self._played.setdefault(key := digest(variant), [])).append(episode)
            if len(episodes) == self._group:
                self._curriculum.record(variant, self._played.pop(key))
            _forget_oldest(self._played)


def _forget_oldest(groups: dict[Any, Any]) -> None:
    if len(groups) > _MAX_OPEN_GROUPS:
        del groups[next(iter(groups))]
