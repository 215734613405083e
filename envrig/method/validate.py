"""Put each task's wrappers before the objective, and go on with revisions or the search until one is accepted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from envrig.core import Episode
from envrig.method.context import RoundContext
from envrig.method.generate import ProposeJob, proposals_of
from envrig.method.objectives.base import Objective, objective_from
from envrig.method.objectives.trial import TrainingIds, Trial
from envrig.method.protocols import Link
from envrig.method.rollouts import ArmAgent, graded_by_task
from envrig.method.rows import EpisodeRow, Round, WrapperRow
from envrig.method.search.search import Search
from envrig.method.task_trials import TaskTrials
from envrig.runner.jobs import Plan
from envrig.runner.runner import Runner


def run_validate(context: RoundContext, decisions: Mapping[str, str]) -> None:
    """`decisions` are those of the reviews, by wrapper: no search goes on from an episode that may not be mined."""
    objective, revisions = objective_from(context.params.designer), context.params.designer.max_revisions
    ids = {(link.env, link.task.id) for link in (*map(Link, context.tasks), *context.components.links)}
    before = [Round(context.at.seed, number) for number in range(1, context.at.number)] if objective.searches else []
    wrappers, episodes = [], []
    for arm in context.params.wrapping_arms:
        first = [row for row in context.read("generate", WrapperRow) if row.arm == arm]
        agent, proposals = context.agent(arm, context.tasks), proposals_of(context, arm)
        earlier = graded_by_task(row for at in before for row in context.minable(arm, at, decisions))
        judged, played = validate_wrappers(context.runner, agent, objective, revisions, proposals, first, ids, earlier)
        context.charge(arm)
        wrappers += judged
        episodes += played
    context.write(WrapperRow, wrappers)
    context.write_episodes(episodes)


def validate_wrappers(
    runner: Runner,
    agent: ArmAgent,
    objective: Objective,
    max_revisions: int,
    proposals: Sequence[ProposeJob],
    first_wrappers: Sequence[WrapperRow],
    training_ids: TrainingIds,
    earlier: Mapping[str, Sequence[Episode]] | None = None,
) -> tuple[list[WrapperRow], list[EpisodeRow]]:
    """Every wrapper that was proposed, with its status and reason, and every rollout."""
    trials_of: defaultdict[str | None, list[Trial]] = defaultdict(list)
    finished: list[TaskTrials] = []

    def begin(proposal: ProposeJob) -> TaskTrials:
        ladder = sorted((r for r in first_wrappers if r.task_id == proposal.brief.task.id), key=lambda row: row.rung)
        return TaskTrials(agent, proposal, ladder, max_revisions, training_ids, list(trials_of[proposal.cluster_id]))

    def plan(task: TaskTrials) -> Plan[None]:
        if objective.searches:
            elsewhere = [candidate for other in finished for candidate in other.candidates]
            return Search(task, objective, (earlier or {}).get(task.proposal.brief.task.id, ()), elsewhere).run()
        return _revise_until_accepted(task, objective)

    for wave in _waves(proposals, objective.first_wave) if objective.first_wave else [proposals]:
        tasks = list(map(begin, wave))
        runner.drive(list(map(plan, tasks)))
        finished += tasks
        for task in tasks:
            trials_of[task.proposal.cluster_id] += task.trials
    candidates = [candidate for task in finished for candidate in task.candidates]
    rows = [each.final_row() for each in candidates if each.row] + [row for task in finished for row in task.unused()]
    return (
        sorted(rows, key=lambda row: (row.task_id, row.attempt, row.rung)),
        sorted((row for candidate in candidates for row in candidate.played), key=lambda row: row.episode_id),
    )


def _revise_until_accepted(task: TaskTrials, objective: Objective) -> Plan[None]:
    while not task.has_outage and (trial := (yield from task.next_designed())):
        yield from objective.judge(trial)
        if trial.is_settled:
            return


def _waves(proposals: Sequence[ProposeJob], first: int) -> Iterator[list[ProposeJob]]:
    """A few tasks of each cluster, and then ever more. Each learns from earlier waves alone, whatever the timing."""
    clusters: defaultdict[str | None, list[ProposeJob]] = defaultdict(list)
    for proposal in proposals:
        clusters[proposal.cluster_id].append(proposal)
    start, end = 0, first
    while wave := [proposal for members in clusters.values() for proposal in members[start:end]]:
        yield wave
        start, end = end, 4 * end
