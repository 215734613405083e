"""Verdicts and names that a harness leaves in files beside a log."""

import logging
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from envrig.core import Ending, Verdict
from envrig.logs.formats.base import Part, at
from envrig.logs.formats.transcript import Transcript
from envrig.utils.errors import EnvrigError
from envrig.utils.textfiles import read_json, read_text

logger = logging.getLogger(__name__)

_Read = TypeVar("_Read")
_LIMITS: dict[str | None, Ending] = {
    "AgentTimeoutError": "time",
    "ContextLengthExceededError": "steps",
    "ContextWindowExceededError": "steps",
}


class _Report(Part):
    resolved: bool | None = None
    resolved_ids: list[str] = Field(default_factory=list)
    unresolved_ids: list[str] = Field(default_factory=list)


class _Trial(Part):
    task_name: str | None = None
    reward: float | None = at("verifier_result.rewards.reward", default=None)
    exception: str | None = at("exception_info.exception_type", default=None)
    message: str = at("exception_info.exception_message", default="")


class _Config(Part):
    name: str | None = at("task.name", default=None)
    path: str = at("task.path", default="")


def side_files(files: Collection[Path]) -> set[Path]:
    """Those in a Harbor trial that has its trajectory among them: requests, and the agent's own copy of the run."""
    found = (file.parents[1] for file in files if file.parts[-2:] == ("agent", "trajectory.json"))
    trials = {trial for trial in found if (trial / "config.json").is_file() or (trial / "result.json").is_file()}
    others = (file for file in files if not (file.parent.name == "agent" and file.name.startswith("trajectory")))
    return {file for file in others if trials and not trials.isdisjoint(file.parents)}


def swebench_verdict(file: Path, task_id: object) -> Verdict | None:
    """SWE-bench's report.json, by task, for a whole run, or about its folder's one trajectory."""
    if not (path := file.with_name("report.json")).is_file():
        return None
    report: dict[str, Any] = read_or(path, dict[str, Any], {})
    if isinstance(own := report.get(str(task_id)), dict):
        won = _Report.model_validate(own).resolved
    elif (found := _Report.model_validate(report)).resolved is None:
        won = True if task_id in found.resolved_ids else False if task_id in found.unresolved_ids else None
    else:
        won = found.resolved if len(list(islice(file.parent.glob("*.traj*"), 2))) < 2 else None
    return None if won is None else Verdict.of(won)


def add_trial_result(file: Path, transcript: Transcript) -> None:
    """Harbor puts a trajectory in a trial's folder `agent`, and what came of it next to that."""
    folder = file.resolve().parent
    if folder.name != "agent":
        return
    result, reward = folder.parent / "result.json", folder.parent / "verifier" / "reward.txt"
    trial = read_or(result, _Trial, _Trial()) if result.is_file() else _Trial()
    if trial.reward is None and reward.is_file() and read_text(reward).strip():
        trial.reward = read_json(reward, float)
    if not trial.task_name and (path := folder.parent / "config.json").is_file():  # it has not finished
        config = read_or(path, _Config, _Config())
        trial.task_name = config.name or Path(config.path).name or None
    transcript.fallback_task_id, transcript.reward = trial.task_name, trial.reward
    transcript.ending = _LIMITS.get(trial.exception)
    if trial.exception and trial.exception not in _LIMITS:
        transcript.error = f"{trial.exception}: {trial.message}"


def read_or(path: Path, kind: type[_Read], default: _Read) -> _Read:
    """A bad file beside a log costs what it says, and not the episodes."""
    try:
        return read_json(path, kind)
    except EnvrigError as error:
        logger.warning("nothing was taken from %s", error)
        return default
