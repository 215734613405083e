"""Findings as rows of the store."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from envrig.core import Skill
from envrig.logs.diagnosis.guard_replay import Replayed
from envrig.logs.diagnosis.search import Finding
from envrig.method.rows import ClusterRow, FailureRow, GuardRow, Round, SkillRow, WrapperRow
from envrig.results.store.diagnosis import BASIS
from envrig.utils.identity import digest
from envrig.utils.parquet import write_rows
from envrig.utils.textfiles import write_whole

EXAMPLES = 3


def cluster_row(cluster_id: str, finding: Finding, at: Round | None = None) -> ClusterRow:
    return ClusterRow(
        cluster_id,
        at.seed if at else None,
        at.number if at else None,
        finding.name,
        finding.description,
        len(finding.members),
        [member.episode_id for member in finding.members[:EXAMPLES]],
        finding.share_of_losses,
        finding.share_of_wins,
        None if at else finding.shown_in,
    )


def failure_rows(cluster_id: str, finding: Finding) -> Iterator[FailureRow]:
    findings = {} if finding.fault == "agent" else {"fault": [finding.fault]}
    for rank, each in enumerate(finding.members, 1):
        yield FailureRow(
            cluster_id, rank, each.episode_id, each.task_id, each.label, each.description, findings, each.cited
        )


def lessons(findings: Sequence[Finding]) -> Iterator[SkillRow]:
    """On weak evidence, only what is wrong in itself becomes a lesson."""
    for finding in findings:
        if (flaw := finding.flaw) and (finding.evidence == "strong" or flaw.kind == "mistake"):
            tasks, sources = {each.task_id for each in finding.members}, (each.episode_id for each in finding.members)
            skill = Skill(flaw.title, flaw.when, flaw.advice, support=len(tasks), sources=tuple(sources))
            yield SkillRow(digest("diagnosis", skill.fingerprint), None, None, None, skill, [])


def write_diagnosis(
    folder: Path, basis: str, findings: dict[str, Finding], guards: dict[str, Replayed], skills: Sequence[SkillRow]
) -> None:
    """Every file is written, so that nothing of the last diagnosis is left. Both dicts are by cluster."""
    wrappers, replays = [], []
    for cluster_id, guard in guards.items():
        wrapper, key = guard.wrapper, digest("guard", cluster_id, guard.wrapper)
        wrappers.append(
            WrapperRow(
                "", key, wrapper.layers, cluster_id=cluster_id, weakness=wrapper.weakness, expected=wrapper.expected
            )
        )
        replays.append(GuardRow(key, cluster_id, guard.losses, guard.losses_caught, guard.wins, guard.wins_disturbed))
    failures = (row for item in findings.items() for row in failure_rows(*item))
    folder.mkdir(exist_ok=True)
    write_whole(folder / BASIS, "")  # fits no store, should the rest be cut short
    write_rows(folder / f"{ClusterRow.FILE}.parquet", ClusterRow, (cluster_row(*item) for item in findings.items()))
    write_rows(folder / f"{FailureRow.FILE}.parquet", FailureRow, failures)
    write_rows(folder / f"{WrapperRow.FILE}.parquet", WrapperRow, wrappers)
    write_rows(folder / f"{GuardRow.FILE}.parquet", GuardRow, replays)
    write_rows(folder / f"{SkillRow.FILE}.parquet", SkillRow, skills)
    write_whole(folder / BASIS, basis)
