"""Bring the flaws of imported logs into an experiment's rounds."""

from collections.abc import Sequence
from pathlib import Path

from envrig.core import Action
from envrig.logs.diagnosis.rows import cluster_row, failure_rows
from envrig.logs.diagnosis.search import Finding, Search
from envrig.logs.diagnosis.traces import trace_of, verbs_of, with_tasks_apart
from envrig.logs.formats.exported import PLAYED
from envrig.method.generate import LeadRow
from envrig.method.rows import ClusterRow, EpisodeRow, FailureRow, Round
from envrig.results.store.episodes import LEARNABLE, stored_episodes
from envrig.results.store.imports import imports_alone, whole_imports
from envrig.results.store.origins import VerdictRow
from envrig.results.store.restoring import kept_rows, logged_verdicts
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest


def imports_version(store: Path) -> str:
    """Changes with the imported episodes and their verdicts, and not with a diagnosis of them."""
    with whole_imports(store) as folder:
        verdicts = logged_verdicts(folder) | kept_rows(folder, VerdictRow)
    if not verdicts:
        raise EnvrigError("cluster.imported is true, but no logs are imported. Run `envrig import PATH` here first.")
    return digest({key: row.outcome for key, row in verdicts.items()})


def imported_findings(store: Path, barred_tasks: Sequence[str]) -> list[Finding]:
    """Read through a store of their own, since the experiment's is the output of a later stage."""
    with imports_alone(store) as own:
        # Once imported, an experiment's episode no longer shows whether its task was held out.
        usable = f"{LEARNABLE} AND source IS DISTINCT FROM ? AND NOT list_contains(?::VARCHAR[], task_id)"
        episodes = stored_episodes(own, usable, [PLAYED, list(barred_tasks)])
        traces = [trace_of(each) for each in with_tasks_apart(episodes)]
    return [finding for finding in Search(traces).findings() if finding.flaw] if traces else []


def join_round(
    findings: Sequence[Finding], at: Round, baseline: Sequence[EpisodeRow]
) -> tuple[list[ClusterRow], list[FailureRow], list[LeadRow]]:
    """The findings as clusters of this round, and for each task the one that most of its episodes show."""
    named = {f"s{at.seed}-r{at.number}-i{number}": finding for number, finding in enumerate(findings, 1)}
    episodes = [row.record for row in baseline if row.record.graded]
    traces = [trace_of(each) for each in episodes]
    listed = {text for each in episodes for step in each.steps for text in step.observation.actions or ()}
    known = {verb for text in listed for verb in verbs_of(Action.parse(text) or Action.do(text))}
    known |= {verb for trace in traces for verb in trace.by_verb if verb}
    # An agent cannot be blamed for neglecting a tool that this environment lacks.
    flaws = {key: each.flaw for key, each in named.items() if each.flaw and each.flaw.verb in {None, *known}}
    leads = []
    for task_id in sorted({trace.task_id for trace in traces}):
        own = [trace for trace in traces if trace.task_id == task_id]
        counts = {key: sum(flaw.steps_in(trace) is not None for trace in own) for key, flaw in flaws.items()}
        if any(counts.values()):
            key = max(counts, key=counts.__getitem__)
            leads.append(LeadRow(task_id, key, flaws[key].advice, flaws[key].contract))
    clusters = [cluster_row(key, finding, at) for key, finding in named.items()]
    return clusters, [row for item in named.items() for row in failure_rows(*item)], leads
