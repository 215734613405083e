"""What the stages hand to each other. Each class is one kind of Parquet file, sorted by its first fields."""

import json
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from envrig.core import Ending, Episode, Layer, Outcome, Skill, Task, Wrapper
from envrig.core.calls import Call
from envrig.method.protocols import Diagnosis, Direction, Ruling
from envrig.utils.identity import digest
from envrig.utils.masking import masked

TaskRole = Literal["training", "dev", "held-out", "generated"]
Status = Literal["untried", "accepted", "rejected", "refused", "imported", "flagged"]
Origin = Literal["designer", "cluster", "search"]


@dataclass(frozen=True)
class Round:
    """One round of one seed's experiment."""

    seed: int
    number: int = 1


@dataclass(frozen=True)
class TaskRow:
    FILE: ClassVar = "tasks"

    task_id: str
    split: str
    role: TaskRole
    goal: str
    version: str
    broken: str | None = None

    @classmethod
    def of(cls, task: Task, role: TaskRole, split: str = "") -> Self:
        return cls(task.id, split or task.split, role, masked(task.goal), task.version)

    @property
    def task(self) -> Task:
        return Task(self.task_id, self.goal, self.split, self.version)


@dataclass(frozen=True)
class SampleRow:
    """A task that one seed trains on."""

    FILE: ClassVar = "training"

    seed: int
    task_id: str
    task: Task


@dataclass(frozen=True)
class EpisodeRow:
    """An episode and its place in the experiment. `key` and `record` are also its entry in the journal.

    `retry` marks an error that another try might not have, and that the journal therefore does not keep.
    """

    FILE: ClassVar = "episodes"

    episode_id: str
    stage: str
    seed: int | None
    round: int | None
    arm: str | None
    task_id: str
    split: str | None
    wrapper_id: str | None
    outcome: Outcome
    score: float | None
    steps: int
    tokens: int
    seconds: float
    ending: Ending | None
    error: str | None
    late_error: str | None
    retry: bool
    env_first_observation: str | None
    first_observation: str | None
    parts: list[bool]
    details: str | None
    skill_ids: list[str]
    key: str
    record: Episode
    goal: str = ""
    source: str | None = None
    instructions: str | None = None
    feedback: str | None = None
    cost: float | None = None  # an experiment's store sums its calls instead


def episode_row(episode: Episode, stage: str, **place: Any) -> EpisodeRow:
    """`place` holds the columns that the episode cannot tell."""
    opening, verdict = episode.opening, episode.verdict
    columns: dict[str, Any] = dict.fromkeys(("seed", "round", "arm", "split", "wrapper_id"))
    columns |= {"skill_ids": [], "key": "", "retry": False, "steps": len(episode.own_steps)} | place
    return EpisodeRow(
        episode_id=episode.id,
        stage=stage,
        task_id=episode.task_id,
        outcome=episode.outcome,
        score=verdict.score if verdict else None,
        tokens=episode.tokens,
        seconds=episode.seconds,
        ending=episode.ending,
        error=episode.error,
        late_error=episode.late_error,
        env_first_observation=opening.env_observation.text if opening and opening.env_observation else None,
        first_observation=opening.observation.text if opening else None,
        parts=[part.success for part in verdict.parts] if verdict else [],
        details=json.dumps(verdict.details) if verdict and verdict.details else None,
        record=episode,
        goal=episode.goal,
        instructions=episode.instructions or None,
        feedback=verdict.feedback or None if verdict else None,
        cost=episode.cost,
        **columns,
    )


@dataclass(frozen=True)
class CallRow:
    FILE: ClassVar = "calls"

    call_id: str
    stage: str
    seed: int | None
    round: int | None
    tokens: int
    record: Call
    arm: str | None = None
    episode_id: str | None = None  # where that is not the id of the call's job


@dataclass(frozen=True)
class ClusterRow:
    FILE: ClassVar = "clusters"

    cluster_id: str
    seed: int | None
    round: int | None
    name: str
    description: str
    size: int
    examples: list[str]
    share_of_losses: float | None = None
    share_of_wins: float | None = None
    shown_in: list[str] | None = None


@dataclass(frozen=True)
class FailureRow:
    FILE: ClassVar = "failures"

    cluster_id: str
    rank: int
    episode_id: str
    task_id: str
    label: str
    description: str
    findings: dict[str, list[str]]
    cited: list[int] = field(default_factory=list)

    @property
    def fault(self) -> str:
        return self.findings.get("fault", ["agent"])[0]

    @property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(self.label, self.description, self.findings)


@dataclass(frozen=True)
class WrapperRow:
    FILE: ClassVar = "wrappers"

    task_id: str
    wrapper_id: str
    layers: list[Layer]
    seed: int | None = None
    round: int | None = None
    arm: str | None = None
    attempt: int = 0
    rung: int = 0
    cluster_id: str | None = None
    direction: Direction | None = None
    weakness: str = ""
    expected: str = ""
    measure: str | None = None
    status: Status = "untried"
    ruling: Ruling | None = None
    reason: str = ""
    rollouts: int = 0
    successes: int = 0
    retry: bool = False  # the environment broke in its free checks
    origin: Origin = "designer"

    @property
    def wrapper(self) -> Wrapper:
        about = {"weakness": self.weakness, "expected": self.expected, "measure": self.measure}
        return Wrapper.model_validate({"task_id": self.task_id, "layers": self.layers} | about)


@dataclass(frozen=True)
class GuardRow:
    FILE: ClassVar = "guards"

    wrapper_id: str
    cluster_id: str
    losses: int
    losses_caught: int
    wins: int
    wins_disturbed: int


@dataclass(frozen=True)
class SkillRow:
    FILE: ClassVar = "skills"

    skill_id: str
    seed: int | None
    round: int | None
    arm: str | None
    skill: Skill
    embedding: list[float]


@dataclass(frozen=True)
class MiningRow:
    """What one arm's miner was given, and what it used."""

    FILE: ClassVar = "mining"

    arm: str
    seed: int
    round: int
    rollouts: int
    replays: int
    faults: int = 0


@dataclass(frozen=True)
class DroppedSkillRow:
    FILE: ClassVar = "dropped_skills"

    skill_id: str
    reason: str
    seed: int
    round: int
    arm: str
    kind: str
    title: str
    when_to_use: str
    content: str

    @classmethod
    def of(cls, at: Round, arm: str, skill: Skill, reason: str) -> Self:
        text = skill.kind, skill.title, skill.when, skill.content
        return cls(digest(at, arm, skill.fingerprint), reason, at.seed, at.number, arm, *text)
