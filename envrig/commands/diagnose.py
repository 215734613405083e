"""`envrig diagnose`: from the logs in a store to ranked flaws, guards and skills."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from envrig.diagnosing import guards
from envrig.diagnosing.asking import LogSetup, designers_findings, miners_skills
from envrig.diagnosing.rows import EXAMPLES, lessons, write_diagnosis
from envrig.diagnosing.search import Finding, Search
from envrig.diagnosing.summary import Example, Ranked, SavedGuard, Summary
from envrig.diagnosing.traces import trace_of
from envrig.errors import EnvrigError
from envrig.store.episodes import LEARNABLE, stored_episodes
from envrig.store.formats import printable
from envrig.store.imports import imports_folder, imports_lock, refresh_imports
from envrig.store.query import ask_store

_GRADED = f"stage = ? AND {LEARNABLE}"


def diagnose_store(store: Path, guards_folder: Path, settings: Sequence[str], as_json: bool) -> None:
    summary = _diagnose(store, guards_folder, LogSetup(settings))
    print(json.dumps(asdict(summary), indent=2) if as_json else printable("\n".join(summary.lines())))


def _diagnose(store: Path, guards_folder: Path, setup: LogSetup) -> Summary:
    stage, outcomes = _what_there_is(store)
    search = Search([trace_of(each) for each in stored_episodes(store, _GRADED, [stage])])
    asks_designer, asks_miner = (setup.roles[role].kind != "offline" for role in ("designer", "miner"))
    episodes = list(stored_episodes(store, _GRADED, [stage])) if asks_designer or asks_miner else []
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
    with imports_lock(store):
        write_diagnosis(imports_folder(store) / "diagnosis", named, helpful, skills)
        refresh_imports(store)
    counts = outcomes["failure"], outcomes["success"], outcomes["unknown"], outcomes["error"]
    return Summary(stage, setup.roles["designer"].kind, *counts, ranked, [row.skill.title for row in skills])


def _what_there_is(store: Path) -> tuple[str, Counter[str]]:
    """The stage to diagnose, and how often it has each outcome."""
    rows = ask_store(store, "SELECT stage, outcome, count(*) FROM episodes GROUP BY ALL").rows if store.exists() else []
    stage = "import" if any(row[0] == "import" for row in rows) else "baseline"
    outcomes = Counter({outcome: count for at, outcome, count in rows if at == stage})
    if not outcomes:
        raise EnvrigError(f"there are no episodes in {store}. Add logs with `envrig import PATH`, or name a --store.")
    if not (outcomes["failure"] or outcomes["success"]):
        raise EnvrigError(
            f"no episode is known to have failed or succeeded: {outcomes['unknown']:,} have no verdict, and "
            f"{outcomes['error']:,} ended in an error. Supply verdicts with `envrig import --verdicts FILE.csv`."
        )
    return stage, outcomes


def _ranked(cluster_id: str, finding: Finding, guard: guards.Replayed | None, folder: Path) -> Ranked:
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
        finding.flaw.words.name if finding.flaw else None,
        finding.evidence,
        in_losses,
        in_wins,
        in_losses / in_wins if in_losses and in_wins else None,
        [Example(each.episode_id, each.task_id, each.cited) for each in finding.members[:EXAMPLES]],
        saved,
    )
