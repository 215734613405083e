"""Episodes in Harbor's Agent Trajectory Interchange Format, version 1.8."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from envrig.core import Episode, Step
from envrig.logs.exporting.turns import is_prose, turns_of
from envrig.logs.formats.exported import EpisodeExtra, StepExtra
from envrig.results.store.episodes import stored_episodes
from envrig.results.store.query import query_store
from envrig.utils.errors import EnvrigError, suggest
from envrig.utils.masking import masked
from envrig.utils.outputs import write_folder

_PLACES = "SELECT episode_id, stage, source, wrapper_id, steps, seed, round, arm, split FROM episodes"


def write_episodes(store: Path, folder: Path, stage: str | None = None) -> int:
    """One file each, named by the episode's id."""
    columns, rows = query_store(store, _PLACES)
    places = {row[0]: dict(zip(columns, row, strict=True)) for row in rows}
    if not (stages := {place["stage"] for place in places.values()}):
        raise EnvrigError(f"{store} has no episodes. Add some with `envrig run` or `envrig import`.")
    if stage is not None and stage not in stages:
        raise EnvrigError(f"{store} has no episode of the stage '{stage}'. {suggest(stage, stages)}")
    agent = {"name": "envrig", "version": version("envrig")}

    def file_of(episode: Episode) -> tuple[Path, bytes]:
        trajectory = masked(_trajectory(episode, places[episode.id], agent))
        return folder / f"{Path(episode.id).name}.json", to_json(trajectory, indent=1) + b"\n"

    files = map(file_of, stored_episodes(store, "stage = coalesce(?, stage)", [stage]))
    return write_folder(folder, files, source=("episodes", str(store.resolve()), stage))


def _trajectory(episode: Episode, place: dict[str, Any], agent: dict[str, str]) -> dict[str, Any]:
    fields = {name: getattr(episode, name) for name in EpisodeExtra.model_fields if name not in (*place, "version")}
    about = EpisodeExtra(version=1, **fields, **place).model_dump(mode="json") | place | {"outcome": episode.outcome}
    steps = [{"step_id": number, **step} for number, step in enumerate(_steps(episode, place["stage"]), 1)]
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": episode.id,
        "agent": agent,
        "steps": steps,
        "extra": {"envrig": {name: value for name, value in about.items() if value not in (None, "")}},
    }


def _steps(episode: Episode, stage: str) -> Iterator[dict[str, Any]]:
    goal, opening = _step("user", episode.goal, "goal"), episode.opening
    if opening is None:
        yield goal
    elif stage == "import":  # a log's opening is its system prompt
        yield from (_step("system", opening.observation.text, "opening", opening), goal)
    else:
        yield from (goal, _step("user", opening.observation.text, "opening", opening))
    for number, turn in enumerate(turns_of(episode)):
        first = turn[0]
        if first.action is None:
            result = {"observation": {"results": [{"content": first.observation.text}]}}
            yield _step("system", f"A Stage acted: {first.env_action}", "stage", first) | result
        elif is_prose(turn):
            yield _step("agent", first.message or "", "turn", first)
            if first.observation.text:
                yield _step("user", first.observation.text, "answer")
        else:
            yield _step("agent", first.message or "", "turn", *turn) | _calls(turn, number)


def _calls(turn: list[Step], number: int) -> dict[str, Any]:
    calls, results = [], []
    for at, step in enumerate(turn):
        assert step.action is not None
        call_id = f"call_{number}_{at}"
        calls.append({"tool_call_id": call_id, "function_name": step.action.name, "arguments": step.action.args})
        results.append({"source_call_id": call_id, "content": step.observation.text})
    return {"tool_calls": calls, "observation": {"results": results}}


def _step(source: str, message: str, role: str, *steps: Step) -> dict[str, Any]:
    extras = {"steps": [_extra(step).model_dump(mode="json", exclude_defaults=True) for step in steps]} if steps else {}
    return {"source": source, "message": message, "extra": {"envrig": {"role": role, **extras}}}


def _extra(step: Step) -> StepExtra:
    return StepExtra(
        turn=step.turn,
        part=step.part,
        error=step.observation.error,
        changed_by=step.changed_by,
        blocked=step.action is not None and step.env_action is None,
        env_action=None if step.env_action == step.action else step.env_action,
        altered=step.altered is not None,
        env_observation=step.env_observation.text if step.altered and step.env_observation else None,
    )
