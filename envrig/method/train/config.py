"""What both trainers are given, and what they give back."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from envrig.core import Episode, Task, Wrapper
from envrig.utils.identity import seed_from

Reward = float | None  # None for an episode that broke, which teaches nothing


@dataclass(frozen=True)
class TrainConfig:
    """One arm's training for one seed. Each of its `steps` updates once, from `batch` groups of `group` rollouts."""

    arm: str
    seed: int
    pool: Sequence[Wrapper]
    scored: Sequence[Task]
    max_steps: int
    steps: int
    batch: int
    group: int
    learning_rate: float

    def entries(self, step: int) -> list[Wrapper]:
        """Both arms meet the same tasks at each step, whatever the number of their wrappers."""
        task_ids = sorted({str(entry.task_id) for entry in self.pool})
        rng = random.Random(seed_from(self.seed, step))
        drawn = rng.choices(task_ids, k=self.batch)
        return [rng.choice([entry for entry in self.pool if entry.task_id == task_id]) for task_id in drawn]

    def seed_for(self, *place: object) -> int:
        return seed_from("train", self.seed, place)


@dataclass
class History:
    """`groups` holds each step's groups of rewards, and `wins` each scored task's outcome at the steps of a test."""

    groups: list[list[list[Reward]]] = field(default_factory=list)
    wins: dict[int, list[bool | None]] = field(default_factory=dict)


def reward_of(episode: Episode) -> Reward:
    """The bare verifier's score, which no layer can reach."""
    return episode.verdict.score if episode.verdict else None


def with_errors_at_the_mean(rewards: Sequence[Reward]) -> list[float]:
    """So that an episode that broke is neither reinforced nor punished."""
    graded = [reward for reward in rewards if reward is not None]
    return [fmean(graded or [0]) if reward is None else reward for reward in rewards]
