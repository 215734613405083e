"""`envrig eval`: play the scored tasks and nothing else, and keep that under a name."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from envrig.experiment import layout
from envrig.experiment.commands.banks import bank_folder, retrieved
from envrig.experiment.journal_files import commit_files_if_free, export_unsaved, open_journal
from envrig.experiment.monitor import Monitor
from envrig.experiment.run import confirm_first_spending
from envrig.experiment.runs import choose_name, new_named_store
from envrig.experiment.stage import StageRun
from envrig.method.context import conversation_bank, require_some_action
from envrig.method.retrieval import bank_of
from envrig.method.rollouts import ArmAgent, require_some_graded
from envrig.method.rows import CallRow, Round
from envrig.method.tasks import scored_tasks
from envrig.params import NO_SKILLS, RESHAPED
from envrig.params.file import params_with_overrides
from envrig.results.banks import read_bank
from envrig.results.store.evaluations import build_evaluation_store
from envrig.utils.errors import EnvrigError


def evaluate_agent(settings: Sequence[str], name: str, skills: Path | None, rollouts: int, agreed: bool) -> Path:
    """Returns its store."""
    choose_name(name)
    if rollouts < 1:
        raise EnvrigError(f"rollouts must be at least 1, not {rollouts}.")
    params = params_with_overrides(layout.PARAMS, settings)
    run = StageRun("eval", params.without_roles("agent"))
    screened = run.sound_tasks(lambda rows: scored_tasks(rows, params.env))
    tasks = [row.task for row in screened if not row.broken]
    with ExitStack() as copied:
        bank = dict(sorted(read_bank(copied.enter_context(bank_folder(run, skills))).items())) if skills else {}
    confirm_first_spending(agreed, run, lambda _: f"This plays {len(tasks) * rollouts:,} episodes.")
    run.check_models()
    # These are the very rollouts of a run's arm, so that neither pays for what the other has played.
    arm, given = RESHAPED if bank else NO_SKILLS, retrieved(run, bank, tasks)
    agent = ArmAgent(run.rollout_config(), Round(0), arm, given, bank=conversation_bank(run, bank))
    jobs = [replace(agent, round=Round(seed)).rollout("evaluate", task) for seed in range(rollouts) for task in tasks]
    with open_journal() as journal:
        try:
            with (
                Monitor("eval", journal, run.budget, len(jobs)) as monitor,
                run.runner(journal, ["agent"], monitor) as runner,
            ):
                episodes = [replace(row, arm=name) for row in runner.run(jobs)]
                calls = [CallRow(c.reply.call_id, "evaluate", None, 1, c.reply.tokens, c) for c in runner.take_calls()]
        finally:
            if export_unsaved(journal, only_with_calls=True):
                commit_files_if_free()
    require_some_graded(episodes)
    require_some_action(calls, run.role("agent"), episodes)
    with new_named_store(name) as store:
        skill_rows = bank_of(bank, run.embed, Round(0), name)
        build_evaluation_store(store, run.provenance(screened), screened, episodes, skill_rows, calls)
    return store
