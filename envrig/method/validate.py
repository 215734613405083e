"""Put each task's wrappers before the objective, and have the designer revise them until one is accepted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envrig.method.context import RoundContext
from envrig.method.generate import ProposeJob, proposals_of
from envrig.method.objectives.base import Objective, objective_from
from envrig.method.objectives.trial import Candidate, TrainingIds, Trial
from envrig.method.protocols import Attempt, Link
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import EpisodeRow, WrapperRow
from envrig.runner.jobs import Plan
from envrig.runner.runner import Runner

_FIRST_WAVE = 4


def run_validate(context: RoundContext) -> None:
    objective, revisions = objective_from(context.params.designer), context.params.designer.max_revisions
    training_ids = {(link.env, link.task.id) for link in (*map(Link, context.tasks), *context.components.links)}
    wrappers, episodes = [], []
    for arm in context.params.wrapping_arms:
        first = [row for row in context.read("generate", WrapperRow) if row.arm == arm]
        agent, proposals = context.agent(arm, context.tasks), proposals_of(context, arm)
        judged, played = validate_wrappers(context.runner, agent, objective, revisions, proposals, first, training_ids)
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
) -> tuple[list[WrapperRow], list[EpisodeRow]]:
    """Every wrapper that was proposed, with its status and reason, and every rollout."""
    trials_of: defaultdict[str | None, list[Trial]] = defaultdict(list)

    def refine(proposal: ProposeJob, precedents: Sequence[Trial]) -> Plan[list[Trial]]:
        ladder = sorted((r for r in first_wrappers if r.task_id == proposal.brief.task.id), key=lambda row: row.rung)
        trials = []
        while ladder:
            brief = proposal.brief
            trial = Trial(agent, "validate", brief, list(map(Candidate, ladder)), training_ids, precedents)
            trials.append(trial)
            yield from objective.judge(trial)
            if trial.is_settled or trial.has_outage or brief.revision >= max_revisions:
                break
            revised = replace(brief, revision=brief.revision + 1, attempts=[*brief.attempts, *_attempts(trial)])
            [ladder] = yield [proposal := replace(proposal, brief=revised)]
        return trials

    for wave in _waves(proposals) if objective.wants_ladders else [proposals]:
        finished = runner.drive([refine(each, list(trials_of[each.cluster_id])) for each in wave])
        for proposal, trials in zip(wave, finished, strict=True):
            trials_of[proposal.cluster_id] += trials
    candidates = [candidate for trials in trials_of.values() for trial in trials for candidate in trial.candidates]
    return (
        sorted(
            (candidate.final_row() for candidate in candidates if candidate.row),
            key=lambda row: (row.task_id, row.attempt, row.rung),
        ),
        sorted((row for candidate in candidates for row in candidate.played), key=lambda row: row.episode_id),
    )


def _attempts(trial: Trial) -> Iterator[Attempt]:
    for candidate in trial.candidates:
        if candidate.row and candidate.ruling:
            yield Attempt(
                candidate.row.wrapper, [each.record for each in candidate.played], candidate.ruling, candidate.reason
            )


def _waves(proposals: Sequence[ProposeJob]) -> Iterator[list[ProposeJob]]:
    """A few tasks of each cluster, and then ever more. Each learns from earlier waves alone, whatever the timing."""
    clusters: defaultdict[str | None, list[ProposeJob]] = defaultdict(list)
    for proposal in proposals:
        clusters[proposal.cluster_id].append(proposal)
    start, end = 0, _FIRST_WAVE
    while wave := [proposal for members in clusters.values() for proposal in members[start:end]]:
        yield wave
        start, end = end, 4 * end
