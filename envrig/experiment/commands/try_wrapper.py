"""`envrig try`: the free checks on one wrapper, and then rollouts."""

from dataclasses import dataclass
from pathlib import Path

from envrig.core import Chain, Episode, Task, Wrapper
from envrig.experiment import layout
from envrig.experiment.bridges import versioned
from envrig.experiment.commands.command_run import command_run, scratch_run
from envrig.experiment.commands.views import changes_view
from envrig.experiment.setup import Setup
from envrig.method.generate import ProposeJob
from envrig.method.objectives.base import Objective, objective_from
from envrig.method.objectives.trial import Candidate, Trial
from envrig.method.objectives.weakness import Weakness
from envrig.method.prechecks.effects import makes_a_difference
from envrig.method.protocols import Brief
from envrig.method.rollouts import ArmAgent, Rollout
from envrig.method.rows import Round, TaskRow
from envrig.method.tasks import wrappable_tasks
from envrig.params import RESHAPED, DesignerParams
from envrig.runner.runner import Runner
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest


@dataclass(frozen=True)
class Tried:
    """`refused` means that it did not pass the checks. `view` is an episode, step by step."""

    accepted: bool
    reason: str
    rollouts: int = 0
    successes: int = 0
    refused: bool = True
    task_id: str | None = None
    view: str = ""


def try_wrapper(setup: Setup, file: Path, rollouts: int | None) -> Tried:
    with setup.make_env() as env:
        allowed = {task.id: task for task in wrappable_tasks(env, setup.params.env)}
    try:
        wrapper = Wrapper.load(file)
    except EnvrigError as error:
        return Tried(False, str(error))
    if (task := allowed.get(wrapper.task_id or next(iter(allowed)))) is None:
        some = ", ".join(list(allowed)[:3])
        return Tried(False, f"'{wrapper.task_id}' is no training task, and others are never wrapped. Try: {some}")
    objective = _objective(setup.params.designer, wrapper, rollouts)
    named = {task.id, *(each.task_id for each in wrapper.layers if isinstance(each, Chain))}.intersection(allowed)
    rows = versioned([TaskRow.of(allowed[task_id], "training") for task_id in named], setup.params.env)
    tasks = {row.task_id: row.task for row in rows}
    task, versions = tasks[task.id], {task_id: digest(each) for task_id, each in tasks.items()}
    with (command_run if layout.PARAMS.is_file() else scratch_run)(setup, "try", ["agent"]) as runner:
        at = Round(setup.params.seeds[0])
        baseline = _baseline(setup, runner, at, task, play=isinstance(objective, Weakness) and rollouts != 0)
        proposal = ProposeJob(setup.roles["designer"], at, None, Brief(task, "drill", baseline, None))
        candidate = Candidate(proposal.row_for(wrapper))
        ids = {(None, task_id) for task_id in allowed} | {(link.env, link.task.id) for link in setup.links}
        trial = Trial(
            ArmAgent(setup.rollout_config(), at, RESHAPED, task_versions=versions),
            "try",
            proposal.brief,
            [candidate],
            ids,
        )
        runner.drive([trial.run_prechecks(candidate) if rollouts == 0 else objective.judge(trial)])
    if rollouts == 0 and not candidate.ruling:
        candidate.rule("accepted", "it passed the free checks, and was not rolled out")
    if trial.has_outage and not trial.is_settled:
        raise EnvrigError(f"the wrapper could not be judged. {candidate.reason}")
    row = candidate.final_row()
    return Tried(
        trial.is_settled, row.reason, row.rollouts, row.successes, row.status == "refused", task.id, _view(candidate)
    )


def _objective(params: DesignerParams, wrapper: Wrapper, rollouts: int | None) -> Objective:
    """A wrapper that has a measure asks to be judged by it. One wrapper is no curriculum, and gets all its rollouts."""
    changes: dict[str, object] = {"rollouts": rollouts, "band_rollouts": rollouts} if rollouts else {}
    changes |= {"objective": "signal"} if objective_from(params).searches else {}
    changes |= {"objective": "weakness", "weakness": wrapper.weakness, "measure": ""} if wrapper.measure else {}
    return objective_from(params.model_copy(update=changes))


def _baseline(setup: Setup, runner: Runner, at: Round, task: Task, play: bool) -> list[Episode]:
    """The pipeline's own baseline rollouts of the task: those that it has, or with `play` all of them."""
    jobs = [
        Rollout(setup.rollout_config(), "baseline", at, task, index) for index in range(setup.params.baseline.rollouts)
    ]
    rows = runner.run(jobs) if play else filter(None, (job.load(runner.journal) for job in jobs))
    episodes = [row.record for row in rows]
    if play and not any(each.graded for each in episodes):
        raise EnvrigError(f"every unwrapped rollout ended in an error: {episodes[0].error}")
    return [each for each in episodes if each.graded]


def _view(candidate: Candidate) -> str:
    if changed := [each for each in candidate.graded if makes_a_difference(each)]:
        return f"A rollout of {changed[0].task_id}:\n{changes_view(max(changed, key=lambda each: each.won))}"
    example = candidate.precheck and candidate.precheck.example
    return f"A dry run of {example.task_id}, without your agent:\n{changes_view(example)}" if example else ""
