"""What both trainers are given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from envrig.core import Task, Wrapper
from envrig.utils.identity import seed_from


@dataclass(frozen=True)
class Schedule:
    """Each of the `steps` updates once, from `batch` groups of `group` rollouts."""

    steps: int
    batch: int
    group: int
    learning_rate: float
    score_every: int

    @property
    def rollouts_per_step(self) -> int:
        return self.batch * self.group


@dataclass(frozen=True)
class Tuning:
    """How a language model is trained.

    Attributes:
        model: A hub name or a folder.
        lora_rank: 0 trains all weights.
        concurrency: The most episodes that are played together.
        temperature: For the rollouts that it learns from, and so for the loss.
    """

    model: str
    lora_rank: int
    concurrency: int
    temperature: float = 1

    @property
    def learning_rate(self) -> float:
        return 1e-4 if self.lora_rank else 1e-6


@dataclass(frozen=True)
class TrainConfig:
    """One arm's training for one seed.

    Attributes:
        wraps: Whether the curriculum may help and hinder. The control's may not.
        tasks: Those of the pool.
        search_rollouts: What finding the pool's wrappers has cost. The control gets as many, in further steps.
    """

    arm: str
    seed: int
    wraps: bool
    pool: Sequence[Wrapper]
    tasks: Sequence[Task]
    scored: Sequence[Task]
    max_steps: int
    schedule: Schedule
    search_rollouts: int = 0

    @property
    def steps(self) -> int:
        return self.schedule.steps + self._further_steps

    @property
    def scorings(self) -> dict[int, int]:
        """The steps after which it is scored, each with the step at which `reshaped` has had as many rollouts."""
        steps, every = self.schedule.steps, self.schedule.score_every
        return {0: 0} | {step + self._further_steps: step for step in (*range(every, steps, every), steps)}

    def rollouts_until(self, step: int) -> int:
        return step and step * self.schedule.rollouts_per_step + self.search_rollouts * self.wraps

    def seed_for(self, *place: object) -> int:
        return seed_from("train", self.seed, place)

    @property
    def _further_steps(self) -> int:
        return 0 if self.wraps else math.ceil(self.search_rollouts / self.schedule.rollouts_per_step)
