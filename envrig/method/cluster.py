"""Describe each failure, and group the descriptions into weaknesses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import TypeAdapter

from envrig.core import Environment, Episode
from envrig.method.context import RoundContext
from envrig.method.designer.job import DesignerJob
from envrig.method.embedding import Embed, Vectors
from envrig.method.generate import LeadRow
from envrig.method.protocols import Diagnosis
from envrig.method.roles import Role
from envrig.method.rollouts import graded_by_task
from envrig.method.rows import ClusterRow, EpisodeRow, FailureRow, Round
from envrig.params import RESHAPED
from envrig.runner.runner import Runner
from envrig.utils.identity import digest

MAX_CLUSTERS = 8
_EXAMPLES = 3
_OTHERS_FAULTS = {
    "user": "the user's fault",
    "task": "the task's fault",
    "grader": "the grader's fault",
    "unknown": "no cause found",
}
JoinImported = Callable[[Round, list[EpisodeRow]], tuple[list[ClusterRow], list[FailureRow], list[LeadRow]]]


@dataclass(frozen=True)
class DiagnoseJob(DesignerJob[Diagnosis]):
    LABEL = "diagnoses"
    RESULT = TypeAdapter(Diagnosis)

    failure: Episode
    peers: Sequence[Episode]

    @property
    def id(self) -> str:
        return digest("postmortem", self.failure.id)  # paid replies are kept under this tag

    def run(self, env: Environment) -> Diagnosis:
        diagnosis: Diagnosis = self.designer.build().diagnose(self.failure, self.peers, self.designer.ask)
        return diagnosis


@dataclass(frozen=True)
class NameClusterJob(DesignerJob[str]):
    LABEL = "cluster names"
    RESULT = TypeAdapter(str)

    cluster_id: str
    diagnoses: Sequence[Diagnosis]

    @property
    def id(self) -> str:
        return digest("naming", self.cluster_id)

    def run(self, env: Environment) -> str:
        return str(self.designer.build().name(self.diagnoses, self.designer.ask))


def run_cluster(context: RoundContext, join_imported: JoinImported | None = None) -> None:
    """`join_imported` adds the flaws of imported logs, and the training tasks whose baseline shows one."""
    baseline, components, designer = context.baseline(RESHAPED), context.components, context.components.role("designer")
    clusters, failures = cluster_failures(context.runner, designer, components.embed, context.at, baseline)
    for name, arm in context.params.arms.items():
        # From the second round on, another arm that designs wrappers has failures of its own.
        if arm.episodes == "wrapped" and arm.diagnosed and name != RESHAPED and context.at.number > 1:
            found = cluster_failures(
                context.runner, designer, components.embed, context.at, context.baseline(name), name
            )
            clusters += [replace(row, name=f"{row.name} ({name})") for row in found[0]]
            failures += found[1]
    imported_clusters, imported_failures, leads = join_imported(context.at, baseline) if join_imported else ([], [], [])
    context.write(ClusterRow, clusters + imported_clusters)
    context.write(FailureRow, failures + imported_failures)
    context.write(LeadRow, leads)


def cluster_failures(
    runner: Runner, designer: Role, embed: Embed, at: Round, episodes: Sequence[EpisodeRow], arm: str = ""
) -> tuple[list[ClusterRow], list[FailureRow]]:
    jobs = [
        DiagnoseJob(designer, episode, peers)
        for _, peers in sorted(graded_by_task(episodes).items())
        for episode in peers
        if not episode.won
    ]
    return cluster_diagnoses(runner, designer, embed, at, jobs, arm)


def cluster_diagnoses(
    runner: Runner, designer: Role, embed: Embed, at: Round, jobs: Sequence[DiagnoseJob], arm: str = ""
) -> tuple[list[ClusterRow], list[FailureRow]]:
    """The clusters, largest first, and their members, most typical first. Others' faults follow the agent's."""
    if not jobs:
        return [], []
    diagnoses = runner.run(jobs)
    clusters: list[ClusterRow] = []
    failures: list[FailureRow] = []
    own = [number for number, each in enumerate(diagnoses) if each.fault == "agent"]
    groups = (
        [[own[row] for row in rows] for rows in group(embed([diagnoses[n].description for n in own]))] if own else []
    )
    prefix = f"{arm}-" * bool(arm) + f"s{at.seed}-r{at.number}"
    members_of = {f"{prefix}-c{number}": members for number, members in enumerate(groups, 1)}
    names = runner.run(
        [NameClusterJob(designer, key, [diagnoses[m] for m in members]) for key, members in members_of.items()]
    )
    for fault, name in _OTHERS_FAULTS.items():
        if members := [number for number, each in enumerate(diagnoses) if each.fault == fault]:
            members_of[f"{prefix}-c{len(members_of) + 1}"] = members
            names.append(name)
    for (cluster_id, members), name in zip(members_of.items(), names, strict=True):
        for rank, member in enumerate(members, 1):
            episode, found = jobs[member].failure, diagnoses[member]
            findings = found.findings | ({} if found.fault == "agent" else {"fault": [str(found.fault)]})
            failures.append(
                FailureRow(cluster_id, rank, episode.id, episode.task_id, found.label, found.description, findings)
            )
        typical = [member for member in members if diagnoses[member].label == name] or members
        if any(cluster.name == name for cluster in clusters):
            name = f"{name} ({len(clusters) + 1})"
        examples = [jobs[member].failure.id for member in typical[:_EXAMPLES]]
        description = diagnoses[typical[0]].description
        clusters.append(ClusterRow(cluster_id, at.seed, at.number, name, description, len(members), examples))
    return clusters, failures


def group(vectors: Vectors) -> list[list[int]]:
    """Rows by cluster: the largest cluster first, and in each, the rows nearest to its centre first.

    The number of clusters is the one with the best silhouette. Equal rows count once in that,
    since otherwise each repeated description would earn a cluster of its own.
    """
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    distinct, distinct_row = np.unique(vectors, axis=0, return_inverse=True)
    counts = range(2, min(MAX_CLUSTERS, len(distinct) - 1) + 1)
    labels = max(
        (KMeans(count, n_init=10, random_state=0).fit_predict(distinct) for count in counts),
        key=lambda labels: round(silhouette_score(distinct, labels, sample_size=2000, random_state=0), 4),
        default=np.arange(len(distinct)),
    )[distinct_row]
    groups = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        closeness = (vectors[members] @ vectors[members].mean(axis=0)).round(4)
        groups.append(members[np.argsort(-closeness, kind="stable")].tolist())
    return sorted(groups, key=lambda members: (-len(members), min(members)))
