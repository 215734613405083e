"""One episode of training or scoring."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from envrig.core import Environment, Episode, Session, play, wrap
from envrig.core.calls import Ask
from envrig.core.layers import Variant
from envrig.core.staged import Staged, staged_in


class Policy(Protocol):
    def play(self, session: Session, staged: Staged | None = None) -> None: ...


class Played(NamedTuple):
    """Episodes that were played together, and the small policy's gradient from them."""

    episodes: list[Episode]
    gradient: dict[tuple[str, str], float]


@dataclass(frozen=True)
class Attempt:
    variant: Variant
    seed: int

    def play(
        self, policy: Policy, env: Environment, ask: Ask | None = None, max_seconds: float | None = None
    ) -> Episode:
        wrapper, max_steps = self.variant.wrapper, self.variant.max_steps
        agent, wrapped, task_id = _Continuing(policy, wrapper.harder), wrap(env, wrapper), str(wrapper.task_id)
        return play(agent, wrapped, task_id, max_steps=max_steps, max_seconds=max_seconds, seed=self.seed, ask=ask)

    def broken(self, reason: str) -> Episode:
        return Episode(str(self.variant.wrapper.task_id), "", self.seed, error=reason)


class _Continuing(NamedTuple):
    """A Stage that helps becomes the policy's own history. Otherwise it would learn in states that it never meets."""

    policy: Policy
    is_hindered: bool

    def play(self, session: Session) -> None:
        self.policy.play(session, None if self.is_hindered else staged_in(session))
