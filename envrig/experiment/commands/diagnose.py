"""`envrig diagnose`: from the logs in a store to ranked flaws, guards and skills."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from envrig.core import Episode
from envrig.experiment.commands.log_roles import LogSetup, designers_findings, judged, miners_skills
from envrig.logs.diagnosis import guards
from envrig.logs.diagnosis.fitting import with_flaw
from envrig.logs.diagnosis.guard_replay import Replayed
from envrig.logs.diagnosis.rows import EXAMPLES, lessons, write_diagnosis
from envrig.logs.diagnosis.search import Finding, Search
from envrig.logs.diagnosis.summary import Example, Ranked, SavedGuard, Summary
from envrig.logs.diagnosis.tool_use import tool_use
from envrig.logs.diagnosis.traces import trace_of, with_tasks_apart
from envrig.method.designer.llm import NO_SHARED_HABIT
from envrig.method.rows import SkillRow
from envrig.results.store.diagnosis import DIAGNOSIS, basis_of, diagnosed_stage
from envrig.results.store.episodes import LEARNABLE, stored_episodes
from envrig.results.store.imports import refresh_imports, whole_imports
from envrig.results.store.query import open_store
from envrig.utils.errors import EnvrigError

_GRADED = f"stage = ? AND {LEARNABLE}"
_UNGRADED = """stage = ? AND outcome = 'unknown'
    AND task_id NOT IN (SELECT task_id FROM tasks WHERE role IN ('dev', 'held-out'))"""


def diagnose_store(store: Path, guards_folder: Path, settings: Sequence[str], judge: bool = False) -> Summary:
    setup = LogSetup(settings, store)
    stage, outcomes, basis = _what_there_is(store)
    labelled = judged(setup, list(stored_episodes(store, _UNGRADED, [stage]))) if judge else []
    outcomes.update(each.outcome for each in labelled)
    outcomes["unknown"] -= len(labelled)
    labelled_ids = {each.id for each in labelled}
    tools = tool_use(trace_of(e) for e in stored_episodes(store, _UNGRADED, [stage]) if e.id not in labelled_ids)
    episodes = chain(stored_episodes(store, _GRADED, [stage]), labelled)
    search, findings, skills = _find(setup, with_tasks_apart(episodes) if stage == "import" else episodes)
    if labelled:
        findings = [replace(f, description=f"{f.description} Some verdicts are model-labelled.") for f in findings]

    named = {f"d{rank}": finding for rank, finding in enumerate(findings, 1)}
    drawn = guards.sample_of(search.traces)
    stored = stored_episodes(store, "episode_id IN (SELECT unnest(?::VARCHAR[]))", [drawn])
    verdicts = {each.id: each.verdict for each in labelled}
    sample = [replace(each, verdict=verdicts.get(each.id, each.verdict)) for each in stored]
    replays = {key: guards.replayed(each.flaw, sample) for key, each in named.items() if each.flaw}
    helpful = {key: guard for key, guard in replays.items() if guard and guard.helps}
    ranked = [_ranked(key, finding, helpful.get(key), guards_folder) for key, finding in named.items()]
    with whole_imports(store) as folder:
        write_diagnosis(folder / DIAGNOSIS, basis, named, helpful, skills)
        refresh_imports(store)
    wrong = [call for trace in search.traces if not trace.won and (call := search.wrong_calls.get(trace.id))]
    counts = outcomes["failure"], outcomes["success"], outcomes["unknown"], outcomes["error"]
    titles = [row.skill.title for row in skills]
    return Summary(stage, setup.roles["designer"].kind, *counts, ranked, titles, wrong, tools, len(labelled))


def _find(setup: LogSetup, graded: Iterable[Episode]) -> tuple[Search, list[Finding], list[SkillRow]]:
    """Losses that were not the agent's fault are listed, and enter no count, guard or skill."""
    asks_designer, asks_miner = (setup.roles[role].kind != "offline" for role in ("designer", "miner"))
    episodes = list(graded) if asks_designer or asks_miner else []
    described = designers_findings(setup, episodes) if asks_designer and episodes else []
    excused = {member.episode_id for each in described if each.fault != "agent" for member in each.members}
    episodes = [each for each in episodes if each.id not in excused]
    traces = [trace_of(each) for each in (episodes if asks_designer or asks_miner else graded)]
    search = Search(traces)
    offline = [] if asks_designer and asks_miner else search.findings()
    fitted = (
        with_flaw(each, search) if each.fault == "agent" and NO_SHARED_HABIT not in each.name.lower() else [each]
        for each in described
    )
    findings = [each for parts in fitted for each in parts] if asks_designer else offline
    return search, findings, miners_skills(setup, episodes) if asks_miner and episodes else list(lessons(offline))


def _what_there_is(store: Path) -> tuple[str, Counter[str], str]:
    """The stage to diagnose, how often it has each outcome, and the basis of a diagnosis that starts now."""
    nothing = EnvrigError(f"there are no episodes in {store}. Add logs with `envrig import PATH`, or name a --store.")
    if not store.exists():
        raise nothing
    with open_store(store) as connection:
        stage, basis = diagnosed_stage(connection), basis_of(connection)
        counted = connection.execute("SELECT outcome, count(*) FROM episodes WHERE stage = ? GROUP BY ALL", [stage])
        if not (outcomes := Counter(dict(counted.fetchall()))):
            raise nothing
    return stage, outcomes, basis


def _ranked(cluster_id: str, finding: Finding, guard: Replayed | None, folder: Path) -> Ranked:
    saved = None
    if guard:
        file, edited = guards.save(guard.wrapper, folder)
        saved = SavedGuard(str(file), edited, guard.losses, guard.losses_caught, guard.wins, guard.wins_disturbed)
    in_losses, in_wins = finding.share_of_losses, finding.share_of_wins
    return Ranked(
        cluster_id,
        finding.name,
        finding.description,
        len(finding.members),
        finding.flaw.name if finding.flaw else None,
        finding.evidence,
        in_losses,
        in_wins,
        in_losses / in_wins if in_losses and in_wins else None,
        [Example(each.episode_id, each.task_id, each.cited) for each in finding.members[:EXAMPLES]],
        saved,
        finding.fault,
    )
