"""A designer or a miner at work on logs. They run on the pipeline's runner, so its journal and budget hold."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from envrig.core import Environment, Episode, Observation, Step, Task, Tool, Verdict
from envrig.experiment import layout
from envrig.experiment.commands.command_run import command_run
from envrig.experiment.setup import Setup
from envrig.logs.diagnosis.search import MAX_CITED, Finding, Member
from envrig.method.cluster import DiagnoseJob, cluster_diagnoses
from envrig.method.designer.judge import JudgeJob
from envrig.method.mine import mine_skills
from envrig.method.rows import Round, SkillRow, episode_row
from envrig.params import CONTROL
from envrig.params.file import params_with_overrides
from envrig.runner.runner import Runner
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest

_STEPS = re.compile(r"\bsteps? (\d{1,6}(?:(?:,? and |, | to |-)\d{1,6})*)", re.IGNORECASE)


class NoEnvironment(Environment):
    """Logs cannot be played again."""

    replays_exactly = False

    def tasks(self) -> list[Task]:
        return []

    def tools(self) -> list[Tool]:
        return []

    def _refuse(self, *given: object, **named: object) -> NoReturn:
        raise EnvrigError("logs have no environment to play in.")

    reset = step = verdict = _refuse


class LogSetup(Setup):
    """The params of the experiment in this folder, if there is one, less its agent and environments."""

    def __init__(self, settings: Sequence[str], store: Path) -> None:
        self._store = store
        stand_in = [] if layout.PARAMS.is_file() else [f"env.bridge={__name__}:{NoEnvironment.__name__}"]
        params = params_with_overrides(layout.PARAMS, [*stand_in, *settings])
        super().__init__(params.without_roles("designer", "miner").model_copy(update={"other_envs": {}}))
        self.env_models = {}

    @property
    def make_env(self) -> Callable[[], Environment]:
        return NoEnvironment

    @contextmanager
    def at_work(self, role: str) -> Iterator[Runner]:
        _ = self.roles[role].version  # refuses what is no such role
        with command_run(self, "diagnose", [role], self._store) as runner:
            yield runner


def judged(setup: LogSetup, episodes: Sequence[Episode]) -> list[Episode]:
    """Those that the designer's model gives a verdict, with it."""
    designer = setup.roles["designer"]
    if designer.kind != "llm":
        raise EnvrigError("--judge needs a model. Add -S designer.kind=llm -S llm.model=NAME.")
    with setup.at_work("designer") as runner:
        outcomes = runner.run([JudgeJob(designer, each) for each in episodes])
    pairs = zip(episodes, outcomes, strict=True)
    return [replace(each, verdict=Verdict.of(outcome == "success")) for each, outcome in pairs if outcome != "unknown"]


def designers_findings(setup: LogSetup, episodes: Sequence[Episode]) -> list[Finding]:
    """The designer reads only losses."""
    designer = setup.roles["designer"]
    wins = {each.task_id: each for each in sorted(episodes, key=lambda each: -len(each.steps)) if each.won}
    jobs = [
        DiagnoseJob(designer, each, [each, wins[each.task_id]] if each.task_id in wins else [each])
        for each in episodes
        if not each.won
    ]
    with setup.at_work("designer") as runner:
        clusters, failures = cluster_diagnoses(runner, designer, setup.embed, Round(0), jobs)
    lengths, findings = {each.id: len(each.steps) for each in episodes}, []
    for cluster in clusters:
        rows = [row for row in failures if row.cluster_id == cluster.cluster_id]
        cited = [_named_steps(row.description, lengths[row.episode_id] - 1) for row in rows]
        members = [Member(r.episode_id, r.task_id, r.label, r.description, c) for r, c in zip(rows, cited, strict=True)]
        findings.append(Finding(cluster.name, members[0].description, members, fault=rows[0].fault))
    return findings


def miners_skills(setup: LogSetup, episodes: Sequence[Episode]) -> list[SkillRow]:
    """From each task that was lost at least once."""
    blank = Step(env_observation=Observation(""))
    rows = [episode_row(replace(each, opening=each.opening or blank), "import") for each in episodes]
    tasks = list({each.task_id: Task(each.task_id, each.goal) for each in episodes if not each.won}.values())
    with setup.at_work("miner") as runner:
        miner, params = setup.roles["miner"], setup.params.miner
        skills = mine_skills(runner, miner, params, setup.embed, Round(0), CONTROL, tasks, rows).bank
    return [SkillRow(digest("diagnosis", r.skill.fingerprint), None, None, None, r.skill, r.embedding) for r in skills]


def _named_steps(text: str, last: int) -> list[int]:
    named = {int(number) for listed in _STEPS.findall(text) for number in re.findall(r"\d+", listed)}
    return sorted(t for t in named if t <= last)[:MAX_CITED]
