"""Paid work outside the pipeline, such as an audit: it reaches the store, and travels as the stages' does."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from envrig.core.calls import Call
from envrig.experiment import layout
from envrig.experiment.journal_files import (
    commit_files_if_free,
    export_unsaved,
    exported_calls,
    exported_entries,
    open_journal,
)
from envrig.experiment.monitor import Monitor
from envrig.experiment.setup import Setup
from envrig.method.rows import CallRow, EpisodeRow
from envrig.method.steps import StepRow, step_rows
from envrig.results.store.build import add_to_store
from envrig.results.store.replacing import require_replaceable
from envrig.runner.journal import Journal
from envrig.runner.progress import Progress
from envrig.runner.runner import Runner
from envrig.utils.identity import digest
from envrig.utils.parquet import write_rows


@contextmanager
def command_run(setup: Setup, name: str, roles: Collection[str], store: Path = layout.STORE) -> Iterator[Runner]:
    """A runner whose episodes and calls are kept under the stage `name`, also if the work stops halfway."""
    require_replaceable(store)
    episodes: list[EpisodeRow] = []
    with (
        open_journal() as journal,
        Monitor(name, journal, setup.budget) as monitor,
        setup.runner(journal, roles, monitor) as runner,
    ):
        runner.on_result = lambda result: episodes.append(result) if isinstance(result, EpisodeRow) else None
        try:
            yield runner
        finally:
            _keep(journal, name, episodes, runner.take_calls(), store)


@contextmanager
def scratch_run(setup: Setup, name: str, roles: Collection[str]) -> Iterator[Runner]:
    """A runner for a folder that is no experiment, in which nothing is kept."""
    with (
        closing(Journal(Path(":memory:"))) as journal,
        Progress(name) as progress,
        setup.runner(journal, roles, progress) as runner,
    ):
        yield runner


def _keep(journal: Journal, name: str, episodes: Sequence[EpisodeRow], calls: Sequence[Call], store: Path) -> None:
    known_episodes, known_calls = exported_entries(), exported_calls()
    # One rollout is played under many sets of skills, which only its key tells apart.
    rows = {
        row.key: replace(row, episode_id=row.key, stage=name, seed=None, round=None, arm=None)
        for row in episodes
        if not (row.retry or row.key in known_episodes)
    }
    made_in = {call_id: key for key, row in rows.items() for call_id in row.record.calls}
    paid = [
        CallRow(call.reply.call_id, name, None, None, call.reply.tokens, call, None, made_in.get(call.reply.call_id))
        for call in calls
        if (call.reply.call_id, call.endpoint) not in known_calls
    ]
    if not (rows or paid):
        return
    in_experiment = layout.PIPELINE.is_file()
    with tempfile.TemporaryDirectory() as scratch:
        folder = layout.COMMANDS / f"{name}-{digest(sorted(rows), paid)}" if in_experiment else Path(scratch)
        files = {kind.FILE: folder / f"{kind.FILE}.parquet" for kind in (StepRow, EpisodeRow, CallRow)}
        steps = (step for key, row in rows.items() for step in step_rows(replace(row.record, id=key)))
        write_rows(files[StepRow.FILE], StepRow, steps)
        write_rows(files[EpisodeRow.FILE], EpisodeRow, rows.values())
        write_rows(files[CallRow.FILE], CallRow, paid)
        if store.is_file():
            add_to_store(store, {kind: [file] for kind, file in files.items()})
    if in_experiment:
        export_unsaved(journal)
        commit_files_if_free()
