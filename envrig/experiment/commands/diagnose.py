"""`envrig diagnose`: from the logs in a store to ranked flaws, guards and skills."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from envrig.core import Episode
from envrig.experiment.commands.log_roles import LogSetup, designers_findings, miners_skills
from envrig.logs.diagnosis import guards
from envrig.logs.diagnosis.guard_replay import Replayed
from envrig.logs.diagnosis.rows import EXAMPLES, lessons, write_diagnosis
from envrig.logs.diagnosis.search import Finding, Search
from envrig.logs.diagnosis.summary import Example, Ranked, SavedGuard, Summary
from envrig.logs.diagnosis.traces import trace_of, with_tasks_apart
from envrig.results.store.diagnosis import DIAGNOSIS, basis_of, diagnosed_stage
from envrig.results.store.episodes import LEARNABLE, stored_episodes
from envrig.results.store.imports import refresh_imports, whole_imports
from envrig.results.store.query import open_store
from envrig.utils.errors import EnvrigError

_GRADED = f"stage = ? AND {LEARNABLE}"


def diagnose_store(store: Path, guards_folder: Path, settings: Sequence[str]) -> Summary:
    setup = LogSetup(settings, store)
    stage, outcomes, basis = _what_there_is(store)
    search = Search([trace_of(each) for each in _graded(store, stage)])
    asks_designer, asks_miner = (setup.roles[role].kind != "offline" for role in ("designer", "miner"))
    episodes = list(_graded(store, stage)) if asks_designer or asks_miner else []
    findings = designers_findings(setup, episodes, search) if asks_designer else search.findings()
    if asks_miner:
        skills = miners_skills(setup, episodes)
    else:
        skills = list(lessons(search.findings() if asks_designer else findings))

    named = {f"d{rank}": finding for rank, finding in enumerate(findings, 1)}
    drawn = guards.sample_of(search.traces)
    sample = list(stored_episodes(store, "episode_id IN (SELECT unnest(?::VARCHAR[]))", [drawn]))
    replays = {key: guards.replayed(each.flaw, sample) for key, each in named.items() if each.flaw}
    helpful = {key: guard for key, guard in replays.items() if guard and guard.helps}
    ranked = [_ranked(key, finding, helpful.get(key), guards_folder) for key, finding in named.items()]
    with whole_imports(store) as folder:
        write_diagnosis(folder / DIAGNOSIS, basis, named, helpful, skills)
        refresh_imports(store)
    counts = outcomes["failure"], outcomes["success"], outcomes["unknown"], outcomes["error"]
    return Summary(stage, setup.roles["designer"].kind, *counts, ranked, [row.skill.title for row in skills])


def _graded(store: Path, stage: str) -> Iterator[Episode]:
    episodes = stored_episodes(store, _GRADED, [stage])
    return with_tasks_apart(episodes) if stage == "import" else episodes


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
    if not (outcomes["failure"] or outcomes["success"]):
        raise EnvrigError(
            f"no episode is known to have failed or succeeded: {outcomes['unknown']:,} have no verdict, and "
            f"{outcomes['error']:,} ended in an error. Supply verdicts with `envrig import --verdicts FILE.csv`."
        )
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
    )
