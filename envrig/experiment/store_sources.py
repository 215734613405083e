"""Which Parquet files make up a store."""

from collections.abc import Sequence
from pathlib import Path

from envrig.experiment import layout
from envrig.method.context import Stored
from envrig.method.rows import (
    CallRow,
    ClusterRow,
    DroppedSkillRow,
    EpisodeRow,
    FailureRow,
    MiningRow,
    Round,
    SkillRow,
    TaskRow,
    WrapperRow,
)
from envrig.method.steps import StepRow
from envrig.method.train.tables import TrainingCurveRow, TrainingStepRow

_WRITTEN_BY: dict[type[Stored], tuple[str, ...]] = {
    TaskRow: ("control",),
    EpisodeRow: layout.PLAYING_STAGES,
    StepRow: layout.PLAYING_STAGES,
    CallRow: layout.PAYING_STAGES,
    ClusterRow: ("cluster",),
    FailureRow: ("cluster",),
    WrapperRow: ("validate",),
    SkillRow: ("mine",),
    DroppedSkillRow: ("mine",),
    MiningRow: ("mine",),
}


def store_sources(finished: Sequence[tuple[str, Round]]) -> dict[str, list[Path]]:
    """By kind, the files of these stages, and those of commands such as `audit`."""
    sources = {
        kind.FILE: [
            layout.round_folder(stage, at) / f"{kind.FILE}.parquet" for stage, at in finished if stage in stages
        ]
        for kind, stages in _WRITTEN_BY.items()
    }
    sources[TaskRow.FILE] += filter(Path.exists, [layout.ALL_TASKS])
    for kind in (EpisodeRow.FILE, StepRow.FILE, CallRow.FILE, TrainingCurveRow.FILE, TrainingStepRow.FILE):
        sources.setdefault(kind, []).extend(layout.command_files(kind))
    return {kind: files for kind, files in sources.items() if files}
