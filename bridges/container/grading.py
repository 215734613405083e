"""Run a task's tests in a workspace that holds the agent's work."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from envrig import EnvrigError, Verdict, Workspace
from envrig.envs.workspaces.workspace import failure_of, files_under, run_checked

from .tasks import TaskConfig

_TESTS, _LOGS, _ARCHIVE = "/tests", "/logs/verifier", "/tmp/protected.tar"
_FEEDBACK_CHARACTERS = 2000
_REWARD_FILES = (f"{_LOGS}/reward.json", f"{_LOGS}/reward.txt")
_REWARD: TypeAdapter[float | dict[str, float]] = TypeAdapter(FiniteFloat | dict[str, FiniteFloat])
_NOT_RUNNABLE = (126, 127)
ROOT = "0"


def save_protected(workspace: Workspace, paths: Sequence[str]) -> bytes:
    archive = shlex.quote(workspace.locate(_ARCHIVE))
    command = f'mkdir -p "$(dirname {archive})" && tar -cPf {archive} -- {shlex.join(paths)}'
    run_checked(workspace, command, "save env.protected", ROOT)
    packed = workspace.get(_ARCHIVE) or b""
    workspace.run(f"rm {archive}", 60, user=ROOT)
    return packed


def restore_protected(workspace: Workspace, paths: Sequence[str], packed: bytes) -> str | None:
    """Puts the paths back as they were, and says what stood in the way."""
    workspace.put({_ARCHIVE: packed})
    command = f"rm -rf -- {shlex.join(paths)} && tar -xPof {shlex.quote(workspace.locate(_ARCHIVE))}"
    return failure_of(workspace.run(command, 600, user=ROOT))


def grade(workspace: Workspace, config: TaskConfig, seconds: float, untouched: bool) -> Verdict:
    """Tests that cannot finish are an error on an untouched task, and otherwise the agent's doing."""
    folders = [_TESTS, _LOGS] if config.tests else [_LOGS]
    emptied = list(map(workspace.locate, folders))
    empty = f"find -H {shlex.join(emptied)} -mindepth 1 -delete"
    if not untouched:
        workspace.run(f"rm -f {shlex.join(emptied)}", 60, user=ROOT)  # a file or link in a folder's place
    workspace.put({f"{path}/.made": b"" for path in folders})
    problem = failure_of(workspace.run(f"{empty} && chmod 777 {shlex.quote(emptied[-1])}", 600, user=ROOT))
    # Looked at from outside, since the agent may have replaced those commands.
    if problem or any(workspace.get(file) is not None for file in _REWARD_FILES):
        return failure(f"the place for the tests could not be cleared: {problem or 'a reward file stayed'}", untouched)
    if config.tests:
        workspace.put(files_under(config.tests, _TESTS))
    variables = {**config.verifier.env, "TESTS": workspace.locate(_TESTS)}
    command = config.test_command or f"{_TESTS}/test.sh"
    result = workspace.run(
        command, config.verifier.timeout_sec or seconds, user=config.verifier.user, variables=variables
    )
    rewards = [] if config.test_command else [workspace.get(file) for file in _REWARD_FILES]
    workspace.run(empty, 600, user=ROOT)
    if result.stopped or (config.test_command and result.exit_code in _NOT_RUNNABLE):
        return failure(f"the tests did not finish: {failure_of(result)}", untouched)
    if config.test_command:
        return _with_output(Verdict.of(result.exit_code == 0), result.text)
    if (written := next((each for each in rewards if each is not None), None)) is None:
        hint = "" if workspace.spec.network else " If it installs packages, set env.network: true."
        raise EnvrigError(f"test.sh wrote no reward file.{hint} It ended with: {result.text[-1000:].strip()}")
    return _with_output(_verdict_from(written), result.text)


def _with_output(verdict: Verdict, output: str) -> Verdict:
    """Test runners end with their summary."""
    return verdict if verdict.success else replace(verdict, feedback=output[-_FEEDBACK_CHARACTERS:].strip())


def failure(reason: str, untouched: bool) -> Verdict:
    if untouched:
        raise EnvrigError(reason)
    return Verdict.of(False, reason, reason=reason)


def _verdict_from(written: bytes) -> Verdict:
    try:
        is_map = written.lstrip().startswith(b"{")
        reward = _REWARD.validate_json(written) if is_map else _REWARD.validate_python(written.strip())
    except ValidationError:
        reward = {}
    if reward == {}:
        raise EnvrigError(f"the reward is no finite number, or map of such: {written[:100]!r}")
    if not isinstance(reward, dict):
        return Verdict(reward >= 1, reward)
    scores = [reward["reward"]] if "reward" in reward else list(reward.values())
    return Verdict(min(scores) >= 1, fmean(scores), details={"rewards": reward})
