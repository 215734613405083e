"""What the pipeline asks of a designer and a miner. The agent is in `core.session`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from envrig.core import Episode, Replayer, Skill, Task, Tool, Wrapper
from envrig.core.calls import Generate

Direction = Literal["easier", "harder", "drill"]
Ruling = Literal["accepted", "too_hard", "too_easy", "no_gain", "unchanged", "blocking", "cheating", "broken"]
ADVICE, CONTRACT = "advice", "contract"  # the findings of a diagnosis that comes from imported logs

Fault = Literal["agent", "user", "task", "grader", "unknown"]


@dataclass(frozen=True)
class Diagnosis:
    """How one failure went wrong.

    Attributes:
        label: A few words, fit to name a cluster.
        description: A sentence or two on the behaviour, not on the task. This is what is embedded.
        findings: Named observations, each with the commands that it concerns.
        fault: Whose it was. Only the agent's faults are clustered by habit, and lead to wrappers and guards.
    """

    label: str
    description: str
    findings: dict[str, list[str]] = field(default_factory=dict)
    fault: Fault = "agent"


@dataclass(frozen=True)
class Cluster:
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
class Link:
    """A training task that a Chain may name. `env` is None for the experiment's own environment."""

    task: Task
    env: str | None = None


@dataclass(frozen=True)
class Brief:
    """All that a designer knows of a task.

    Attributes:
        cluster: The cluster of its failures. None if it never failed, and in the arm `undiagnosed`.
        aim: What the agent is to do in the wrapper, in words.
        weakness: The behaviour that the user has named, where the direction is `drill`. The wrapper needs a measure.
        wants_ladder: The objective makes good use of several variants, listed from the easiest to the hardest.
        revision: 0 for the first proposal.
        attempts: The wrappers that were turned down so far.
        failure: The loss of this task that is most typical of its cluster.
        contrast: An episode of a similar training task: a loss if this one is to be harder, and else a win.
        tools: What the agent can call.
        state: What the bridge publishes at the start.
        state_meaning: What its fields mean: the docstring of the bridge's `state`.
    """

    task: Task
    direction: Direction
    baseline: Sequence[Episode]
    cluster: Cluster | None
    aim: str = ""
    weakness: str = ""
    wants_ladder: bool = False
    revision: int = 0
    attempts: Sequence[Attempt] = ()
    contrast: Episode | None = None
    chainable: Sequence[Link] = ()
    max_steps: int = 0
    tools: Sequence[Tool] = ()
    state: dict[str, Any] = field(default_factory=dict)
    state_meaning: str = ""
    failure: Episode | None = None


class Designer(Protocol):
    """Built anew for each call, with no arguments but a Model if it asks for one. `ask` is that Model's `generate`."""

    def diagnose(self, failure: Episode, peers: Sequence[Episode], ask: Generate) -> Diagnosis:
        """Describe one failure. `peers` are all graded episodes of the same task."""

    def name(self, diagnoses: Sequence[Diagnosis], ask: Generate) -> str:
        """A few words for a cluster, whose most typical diagnoses come first."""

    def propose(self, brief: Brief, ask: Generate) -> Wrapper | list[Wrapper] | None:
        """A wrapper, a ladder of them from the easiest to the hardest, or None if nothing is left to try."""


Notes = TypeVar("Notes")


class Miner(Protocol[Notes]):
    """Built as a Designer is. Notes cross processes by pickle.

    In a later round it studies that round's episodes, and its skills join the bank. A miner with the attribute
    `refits = True` studies those of all rounds instead, and its skills replace the bank.

    It may also define `curate(bank, new, flaw_in)`, which returns the next bank. `flaw_in(skill)` is the reason
    why a skill would be dropped as it stands, or empty.
    """

    def study(self, task: Task, episodes: Sequence[Episode], replayer: Replayer, ask: Generate) -> Notes:
        """Take notes on one task's graded episodes."""

    def distil(self, notes: Sequence[Notes]) -> list[Skill]:
        """Turn the notes on all tasks into skills."""
