"""Brief the designer on each task that teaches nothing as it is, and collect its wrappers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from envrig.core.interface import Environment, Task
from envrig.core.layers import Wrapper
from envrig.core.session import Ask
from envrig.identity import digest
from envrig.method.rollouts import graded_by_task
from envrig.method.rows import ClusterRow, EpisodeRow, FailureRow, Round, WrapperRow
from envrig.roles import Brief, Role, Weakness
from envrig.running.jobs import Job


@dataclass(frozen=True)
class Proposal(Job[WrapperRow | None]):
    """A request for one wrapper: the first for its task, or a revision if the brief lists attempts."""

    designer: Role
    round: Round
    cluster_id: str | None
    brief: Brief

    @property
    def id(self) -> str:
        return digest("proposal", self.round, self.brief.task.id, len(self.brief.attempts))

    def run(self, env: Environment, ask: Ask) -> WrapperRow | None:
        wrapper: Wrapper | None = self.designer.build().propose(self.brief, ask)
        if wrapper is None:
            return None
        return WrapperRow(
            task_id=self.brief.task.id,
            attempt=len(self.brief.attempts),
            wrapper_id=digest(self.id, wrapper.layers),
            seed=self.round.seed,
            round=self.round.number,
            cluster_id=self.cluster_id,
            direction=self.brief.direction,
            weakness=wrapper.weakness,
            expected=wrapper.expected,
            layers=wrapper.layers,
        )


def first_proposals(
    designer: Role,
    at: Round,
    tasks: Sequence[Task],
    baseline: Sequence[EpisodeRow],
    clusters: Sequence[ClusterRow],
    failures: Sequence[FailureRow],
) -> list[Proposal]:
    """One for each task that was never won or always won. A task with both outcomes has its signal already."""
    played = graded_by_task(baseline)
    weaknesses = {
        cluster.cluster_id: Weakness(
            cluster.name, [f.diagnosis for f in failures if f.cluster_id == cluster.cluster_id]
        )
        for cluster in clusters
    }
    votes: dict[str, Counter[str]] = {}
    for failure in failures:
        votes.setdefault(failure.task_id, Counter())[failure.cluster_id] += 1
    proposals = []
    for task in tasks:
        outcomes = {episode.won for episode in played[task.id]}
        if outcomes == {True}:
            proposals.append(Proposal(designer, at, None, Brief(task, "harder", played[task.id], None)))
        elif outcomes == {False}:
            [(cluster_id, _)] = votes[task.id].most_common(1)
            brief = Brief(task, "easier", played[task.id], weaknesses[cluster_id])
            proposals.append(Proposal(designer, at, cluster_id, brief))
    return proposals
