"""Put each task's wrappers before the objective, and have the designer revise them until one is accepted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envrig.method.generate import ProposeJob
from envrig.method.objectives.trial import Candidate, Objective, TrainingIds, Trial
from envrig.method.protocols import Attempt
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import EpisodeRow, WrapperRow
from envrig.runner.jobs import Plan
from envrig.runner.runner import Runner

_FIRST_WAVE = 4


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
    candidates = [rung for trials in trials_of.values() for trial in trials for rung in trial.candidates]
    return (
        sorted(
            (rung.final_row() for rung in candidates if rung.row), key=lambda row: (row.task_id, row.attempt, row.rung)
        ),
        sorted((row for rung in candidates for row in rung.played), key=lambda row: row.episode_id),
    )


def _attempts(trial: Trial) -> Iterator[Attempt]:
    for rung in trial.candidates:
        if rung.row and rung.ruling:
            yield Attempt(rung.row.wrapper, [each.record for each in rung.played], rung.ruling, rung.reason)


def _waves(proposals: Sequence[ProposeJob]) -> Iterator[list[ProposeJob]]:
    """A few tasks of each cluster, and then ever more. Each learns from earlier waves alone, whatever the timing."""
    clusters: defaultdict[str | None, list[ProposeJob]] = defaultdict(list)
    for proposal in proposals:
        clusters[proposal.cluster_id].append(proposal)
    start, end = 0, _FIRST_WAVE
    while wave := [proposal for members in clusters.values() for proposal in members[start:end]]:
        yield wave
        start, end = end, 4 * end
