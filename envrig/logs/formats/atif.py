"""Harbor's Agent Trajectory Interchange Format. An episode may go on in further files."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from envrig.logs.files import MAX_DOCUMENT_BYTES
from envrig.logs.formats.base import LogFormat, NoEpisodeError, Part, Record, at
from envrig.logs.formats.transcript import REFUSED, Transcript, text_of, tool_call
from envrig.logs.formats.verdict_files import add_trial_result
from envrig.utils.errors import EnvrigError
from envrig.utils.textfiles import read_json

_REFERENCE = re.compile(rb'"(?:continued_trajectory_ref|trajectory_path)"\s*:\s*"(?:\./)?([^"]+)"')


class _Call(Part):
    tool_call_id: str | None = None
    function_name: str
    arguments: Any = None


class _Result(Part):
    source_call_id: str | None = None
    content: Any = None


class _Step(Part):
    source: Literal["system", "user", "agent"]
    message: Any = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    results: list[_Result] = at("observation.results", default=[])
    is_copied_context: bool | None = None
    prompt_tokens: int | None = at("metrics.prompt_tokens", default=None)
    completion_tokens: int | None = at("metrics.completion_tokens", default=None)


class _Trajectory(Part):
    steps: list[_Step]
    session_id: str | None = None
    trajectory_id: str | None = None
    task_id: str | None = at("extra.task_id", default=None)
    continued_trajectory_ref: str | None = None


def recognises(record: Record) -> bool:
    return str(record.get("schema_version")).startswith("ATIF-")


def read(record: Record, file: Path) -> Transcript:
    if _is_referred_to(file):
        raise NoEpisodeError("continue another trajectory, or are a sub-agent's")
    first = _Trajectory.model_validate(record)
    transcript = Transcript(first.task_id, (first.session_id, first.trajectory_id))
    for step in (step for part in _parts(first, file) for step in part.steps):
        if not step.is_copied_context or not (transcript.turns or step.source == "agent"):
            _add(step, transcript)
    add_trial_result(file, transcript)
    return transcript


def _add(step: _Step, transcript: Transcript) -> None:
    text = text_of(step.message)
    if step.source != "agent":
        (transcript.user if step.source == "user" else transcript.system)(text)
        return
    calls = [tool_call(call.function_name, call.arguments, call.tool_call_id) for call in step.tool_calls or ()]
    transcript.agent(text or (step.reasoning_content or "" if calls else ""), calls)
    transcript.tokens += (step.prompt_tokens or 0) + (step.completion_tokens or 0)
    for result in step.results:
        said = text_of(result.content)
        transcript.result(said, result.source_call_id, bool(REFUSED.match(said)) or None)
    if len(calls) > len(step.results) == 1 and not step.results[0].source_call_id:
        calls[0].for_all = True


def _parts(part: _Trajectory, file: Path) -> Iterator[_Trajectory]:
    seen = {file.name}
    yield part
    while name := (part.continued_trajectory_ref or "").removeprefix("./"):
        if name in seen or Path(name).name != name or not (file.parent / name).is_file():
            raise EnvrigError(f"it goes on in {name!r:.100}, which is no further file in its folder. Put that there")
        seen.add(name)
        yield (part := read_json(file.parent / name, _Trajectory))


def _is_referred_to(file: Path) -> bool:
    """In a circle of references no file is, so that reading it names the problem."""
    referrers = _referrers(file.parent.resolve(), file.parent.stat().st_mtime_ns)
    seen, name = set(), file.name
    while name in referrers and name not in seen:
        seen.add(name)
        name = referrers[name]
    return bool(seen) and name not in seen


@lru_cache(maxsize=8)
def _referrers(folder: Path, changed: int) -> dict[str, str]:
    files = (each for each in folder.glob("*.json") if each.is_file() and each.stat().st_size <= MAX_DOCUMENT_BYTES)
    return {
        name.decode(errors="replace"): each.name for each in files for name in _REFERENCE.findall(each.read_bytes())
    }


FORMAT = LogFormat("atif", recognises, read)
