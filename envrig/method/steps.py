"""An episode's steps as flat rows, for SQL."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from pydantic_core import to_json

from envrig.core import Action, Episode, Observation


@dataclass(slots=True)
class StepRow:
    FILE: ClassVar = "steps"

    episode_id: str
    t: int
    turn: int | None
    part: int
    message: str | None
    action: str | None
    tool: str | None
    arguments: str | None
    env_action: str | None
    env_observation: str | None
    observation: str | None
    error: str | None
    changed_by: str | None
    hidden_commands: str | None
    added_commands: str | None
    reasoning: str | None = None


def step_rows(episode: Episode) -> Iterator[StepRow]:
    for t, step in enumerate(episode.steps):
        said, seen = step.env_observation, step.observation if step.action else None
        call, action = step.action or step.env_action, _written(step.action)
        answer = seen or said
        yield StepRow(
            episode_id=episode.id,
            t=t,
            turn=step.turn,
            part=step.part,
            message=step.message,
            action=action,
            tool=call.name if call else None,
            arguments=to_json(call.args).decode() if call else None,
            env_action=action if step.env_action is step.action else _written(step.env_action),
            env_observation=said.text if said else None,
            observation=seen.text if seen else None,
            error=answer.error if answer else None,
            changed_by=",".join(step.changed_by) or None,
            hidden_commands=_only_in(said, seen),
            added_commands=_only_in(seen, said),
            reasoning=step.reasoning,
        )


def _written(action: Action | None) -> str | None:
    return str(action) if action else None


def _only_in(one: Observation | None, other: Observation | None) -> str | None:
    if one is None or other is None or one is other:
        return None
    commands = set(one.actions or ()).difference(other.actions or ())
    return json.dumps(sorted(commands)) if commands else None
