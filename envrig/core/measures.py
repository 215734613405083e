"""A measure of some behaviour: sandboxed code that gives an episode a number."""

import math
from contextlib import closing

from envrig.core.hooks import plain_action
from envrig.core.records import Episode
from envrig.core.sandbox import Sandbox, retried
from envrig.utils.errors import LayerError


def measured(code: str, episode: Episode) -> float:
    """It sees the agent's own actions that got through, and the bare answers: nothing that reveals a wrapper."""
    steps = [
        {"action": plain_action(step.action), "text": step.env_observation.text, "error": step.env_observation.error}
        for step in episode.steps
        if step.action and step.env_observation
    ]

    def call() -> object:
        with closing(Sandbox("the measure", code, 0, ("measure",))) as sandbox:
            return sandbox.call("measure", steps, with_memory=False)

    value = retried(call)
    if not (isinstance(value, int | float) and abs(value) < 1e100 and math.isfinite(value)):
        raise LayerError(f"the measure must return a number, True or False, not {value!r:.80}")
    return float(value)
