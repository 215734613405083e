"""Propose a guard for a flaw, replay it over the logs, and save it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from envrig.core import Episode, Step, Wrapper
from envrig.core.guard import Guard
from envrig.core.sandbox import retried
from envrig.logs.diagnosis.flaw import Flaw
from envrig.logs.diagnosis.traces import Trace
from envrig.logs.formats.transcript import is_speech
from envrig.utils.errors import EnvrigError, LayerError
from envrig.utils.identity import digest
from envrig.utils.masking import masked
from envrig.utils.outputs import write_output

MAX_REPLAYS = 250  # of losses, and again of wins


@dataclass(frozen=True)
class Replayed:
    """A guard, and in how many episodes it would have blocked a call."""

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


def sample_of(traces: Iterable[Trace]) -> list[str]:
    """The ids of the episodes to replay. A hash of the id draws them, so the same logs give the same sample."""
    drawn = sorted(traces, key=lambda trace: digest("replay", trace.id))
    return [key for won in (False, True) for key in [each.id for each in drawn if each.won == won][:MAX_REPLAYS]]


def replayed(flaw: Flaw, episodes: Sequence[Episode]) -> Replayed | None:
    """None where no ready Contract fits the flaw. An episode that breaks the Contract counts on neither side."""
    if not (contract := flaw.contract):
        return None
    wrapper = Wrapper(weakness=flaw.name, expected=flaw.advice, layers=[contract])
    losses, wins = list[bool](), list[bool]()
    with Guard(wrapper) as guard:
        for episode in episodes:
            with suppress(LayerError):
                (wins if episode.won else losses).append(retried(partial(would_block, guard, episode)))
    return Replayed(wrapper, len(losses), sum(losses), len(wins), sum(wins))


def would_block(guard: Guard, episode: Episode) -> bool:
    """Whether it blocks a call. Like a live guard, it sees the calls of tools, and nothing that is only said."""
    guard.reset()
    return not all(_allows(guard, step) for step in episode.steps if step.action and not is_speech(step))


def _allows(guard: Guard, step: Step) -> bool:
    seen, ran = step.altered or step.env_observation, False

    def as_logged(name: str, args: dict[str, Any]) -> str:
        nonlocal ran
        ran = True
        if seen and seen.error:
            raise _FailedInTheLogError(seen.as_text())
        return seen.as_text() if seen else ""

    assert step.action
    with suppress(_FailedInTheLogError):
        guard.call(step.action.name, step.action.args, as_logged)
    return ran


def save(wrapper: Wrapper, folder: Path) -> tuple[Path, bool]:
    """The file, and whether the user has edited it. Its name covers its content, so none is ever written twice."""
    words = "-".join(re.findall(r"[a-z0-9]+", wrapper.weakness.lower())[:10])[:100]
    path = folder / f"{words}-{digest(wrapper)[:6]}.json"
    if not path.exists():
        write_output(path, wrapper.model_dump_json(indent=2, exclude_none=True) + "\n")
    try:
        return path, Wrapper.load(path) not in (wrapper, masked(wrapper))
    except EnvrigError:
        return path, True
