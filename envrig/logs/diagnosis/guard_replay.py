"""What a guard would have done in recorded episodes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from envrig.core import Episode, Step, Wrapper
from envrig.core.guard import Guard
from envrig.core.sandbox import retried
from envrig.logs.formats.transcript import is_speech
from envrig.utils.errors import LayerError

MAX_REPLAYS = 250  # of losses, and again of wins


@dataclass(frozen=True)
class Replayed:
    """A guard, and in how many episodes it would have stepped in."""

    wrapper: Wrapper
    losses: int
    losses_caught: int
    wins: int
    wins_disturbed: int

    @property
    def helps(self) -> bool:
        return self.losses_caught * max(self.wins, 1) > self.wins_disturbed * self.losses


class _FailedInTheLogError(Exception):
    """A Guard learns that a call failed by its raising."""


def replay_guard(wrapper: Wrapper, episodes: Sequence[Episode]) -> Replayed:
    """An episode that breaks a Contract counts on neither side."""
    losses, wins = list[bool](), list[bool]()
    with suppress(LayerError), Guard(wrapper) as guard:
        for episode in episodes:
            with suppress(LayerError):
                (wins if episode.won else losses).append(retried(partial(would_step_in, guard, episode)))
    return Replayed(wrapper, len(losses), sum(losses), len(wins), sum(wins))


def would_step_in(guard: Guard, episode: Episode) -> bool:
    """Like a live guard, it sees the calls of tools, and nothing that is only said."""
    guard.reset()
    return not all(_leaves_alone(guard, step) for step in episode.steps if step.action and not is_speech(step))


def _leaves_alone(guard: Guard, step: Step) -> bool:
    action, seen, ran = step.action, step.altered or step.env_observation, []
    answer = seen.as_text() if seen else ""

    def as_logged(name: str, args: dict[str, Any]) -> str:
        ran.append((name, args))
        if seen and seen.error:
            raise _FailedInTheLogError(answer)
        return answer

    assert action
    returned = answer
    with suppress(_FailedInTheLogError):
        returned = guard.call(action.name, action.args, as_logged)
    return (ran, returned) == ([(action.name, action.args)], answer)
