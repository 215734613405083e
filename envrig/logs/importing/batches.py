"""New episodes wait in a scratch folder, so that memory stays bounded and an import that stops adds nothing."""

from dataclasses import replace
from pathlib import Path

from envrig.core import Episode
from envrig.method.rows import EpisodeRow
from envrig.method.steps import StepRow, step_rows
from envrig.utils.identity import digest
from envrig.utils.parquet import write_rows

_BATCH_CHARACTERS = 40_000_000
_CHARACTERS_OF_A_ROW = 1000  # what a row costs in memory before its text


class Batches:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._written: list[Path] = []
        self._episodes: list[EpisodeRow] = []
        self._steps: list[StepRow] = []
        self._characters = 0

    def add(self, row: EpisodeRow) -> None:
        steps = list(step_rows(row.record))
        self._steps += steps
        self._episodes.append(replace(row, record=Episode(row.task_id, "")))  # no journal needs a second copy
        texts = [row.goal, row.first_observation, *(t for s in steps for t in (s.action, s.observation, s.message))]
        self._characters += sum(map(len, filter(None, texts))) + _CHARACTERS_OF_A_ROW * (1 + len(steps))
        if self._characters > _BATCH_CHARACTERS:
            self._write()

    def move_to(self, folder: Path) -> None:
        """Both files of a batch appear at once, so that no steps are left without their episode."""
        self._write()
        for batch in self._written:
            folder.mkdir(exist_ok=True)
            batch.rename(folder / batch.name)

    def _write(self) -> None:
        if self._episodes:
            batch = self._scratch / digest(sorted(row.episode_id for row in self._episodes))
            write_rows(batch / f"{StepRow.FILE}.parquet", StepRow, self._steps)
            write_rows(batch / f"{EpisodeRow.FILE}.parquet", EpisodeRow, self._episodes)
            self._written.append(batch)
        self._episodes, self._steps, self._characters = [], [], 0
