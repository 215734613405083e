"""What the pipeline asks of a designer and a miner, and how any role is found. The agent is in `core.session`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from envrig.core.interface import Task
from envrig.core.layers import Wrapper
from envrig.core.records import Episode
from envrig.core.replay import Replayer
from envrig.core.session import Ask
from envrig.core.skill import Skill
from envrig.identity import code_version
from envrig.plugins import resolve

Ruling = Literal["accepted", "unsolved", "trivial", "unchanged", "cheating", "broken"]


@dataclass(frozen=True)
class Diagnosis:
    """How one failure went wrong.

    Attributes:
        label: A few words, fit to name a cluster.
        description: A sentence or two on the behaviour, not on the task. This is what is embedded.
        findings: Named observations, each with the commands that it concerns.
    """

    label: str
    description: str
    findings: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Weakness:
    """A cluster of failures: its name, and the diagnoses of its members, most typical first."""

    name: str
    diagnoses: Sequence[Diagnosis]


@dataclass(frozen=True)
class Attempt:
    """A wrapper that was tried, its fresh rollouts, and what the objective made of them."""

    wrapper: Wrapper
    episodes: Sequence[Episode]
    ruling: Ruling
    reason: str


@dataclass(frozen=True)
class Brief:
    """All that a designer knows of a task. One that never failed has no `weakness`."""

    task: Task
    direction: Literal["easier", "harder"]
    baseline: Sequence[Episode]
    weakness: Weakness | None
    attempts: Sequence[Attempt] = ()


class Designer(Protocol):
    def diagnose(self, failure: Episode, peers: Sequence[Episode], ask: Ask) -> Diagnosis:
        """Describe one failure. `peers` are all graded episodes of the same task."""

    def propose(self, brief: Brief, ask: Ask) -> Wrapper | None:
        """A first wrapper or a revision, or None if nothing is left to try."""


Notes = TypeVar("Notes")


class Miner(Protocol[Notes]):
    def study(self, task: Task, episodes: Sequence[Episode], replayer: Replayer, ask: Ask) -> Notes:
        """Take notes on one task's graded episodes."""

    def distil(self, notes: Sequence[Notes]) -> list[Skill]:
        """Turn the notes on all tasks into skills."""


_BUILT_IN = {
    "agent": {"offline": "envrig.offline.agent:OfflineAgent"},
    "designer": {"offline": "envrig.offline.designer:OfflineDesigner"},
    "miner": {"offline": "envrig.offline.miner:OfflineMiner"},
}


@dataclass(frozen=True)
class Role:
    """A role by name, which is all that has to travel to a worker."""

    name: Literal["agent", "designer", "miner"]
    kind: str

    def build(self) -> Any:
        return self._factory()()

    @property
    def version(self) -> str:
        """Changes with the role's source."""
        return code_version(self._factory())

    def _factory(self) -> Any:
        return resolve(self.kind, _BUILT_IN[self.name], self.name)
