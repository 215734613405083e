"""A Stage's steps, for a policy that is to go on from them as if it had taken them itself."""

from dataclasses import replace
from typing import NamedTuple

from envrig.core.interface import Action, Observation
from envrig.core.session import Session


class Staged(NamedTuple):
    """What the task opened with, and each action since with its answer."""

    opening: Observation
    steps: list[tuple[Action, Observation]]


def staged_in(session: Session) -> Staged | None:
    """At the start. None if no Stage has acted, or if its steps would undo what a Contract or a Chain shows."""
    env = session._env
    assert env.opening and env.opening.env_observation
    opening, shown = env.opening.env_observation, env.opening.observation
    steps = [(step.env_action, step.observation) for step in env.steps if step.env_action]
    if not steps or any(step.part for step in env.steps):
        return None
    action, last = steps[-1]
    if not (shown.text.startswith(opening.text) and shown.text.rstrip().endswith(last.text.rstrip())):
        return None
    return Staged(opening, [*steps[:-1], (action, replace(shown, text=last.text))])
