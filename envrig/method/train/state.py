"""How far a training has come. Both trainers ask it what to play, and tell it how that went."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from envrig.core import Episode, Wrapper
from envrig.core.layers import Variant
from envrig.method.train.attempts import Attempt
from envrig.method.train.config import TrainConfig
from envrig.method.train.curriculum import Curriculum
from envrig.utils.errors import EnvrigError

Reward = float | None  # None for an episode that broke, which teaches nothing


class GroupResult(NamedTuple):
    rewards: list[Reward]
    is_wrapped: bool


def reward_of(episode: Episode) -> Reward:
    """The bare verifier's score, which no layer can reach."""
    return episode.verdict.score if episode.verdict else None


@dataclass
class TrainState:
    """All that a checkpoint holds, but for a language model's weights.

    Attributes:
        groups: Those of each step so far.
        wins: Each scored task's outcome, by the step after which it was played.
        weights: Those of the small policy.
        squares: For each of them, the sum of its squared gradients.
    """

    curriculum: Curriculum
    groups: list[list[GroupResult]] = field(default_factory=list)
    wins: dict[int, list[bool | None]] = field(default_factory=dict)
    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    squares: dict[str, dict[str, float]] = field(default_factory=dict)
    version: Literal[1] = 1

    @classmethod
    def resumed(cls, config: TrainConfig, file: Path) -> Self:
        """From this file, if there is one."""
        if not file.exists():
            return cls(Curriculum.of(config.pool, config.tasks, config.max_steps, config.wraps))
        try:
            return TypeAdapter(cls).validate_json(file.read_bytes())
        except ValidationError as error:
            raise EnvrigError(f"{file} is damaged. Delete its folder, and that training starts again.") from error

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        (partial := file.with_suffix(".partial")).write_bytes(_STATE.dump_json(self))
        partial.replace(file)

    @property
    def step(self) -> int:
        return len(self.groups)

    def next_groups(self, config: TrainConfig) -> list[list[Attempt]]:
        variants = self.curriculum.draw(config.schedule.batch, config.seed_for(self.step))
        return [
            [Attempt(variant, config.seed_for(self.step, at, index)) for index in range(config.schedule.group)]
            for at, variant in enumerate(variants)
        ]

    def record_step(self, groups: Sequence[Sequence[Attempt]], played: Sequence[Sequence[Episode]]) -> None:
        _require_most_to_work([episode for episodes in played for episode in episodes], f"of step {self.step + 1}")
        results = []
        for (first, *_), episodes in zip(groups, played, strict=True):
            is_wrapped = bool(first.variant.wrapper.layers) or first.variant.max_steps < self.curriculum.max_steps
            results.append(GroupResult(list(map(reward_of, episodes)), is_wrapped))
            self.curriculum.record(first.variant, episodes)
        self.groups.append(results)

    def scoring_due(self, config: TrainConfig) -> list[Attempt]:
        """Unwrapped, and with the same seeds each time."""
        is_due = self.step in config.scorings and self.step not in self.wins
        bare = (Wrapper(task_id=task.id, layers=[]) for task in config.scored if is_due)
        return [Attempt(Variant(at, each, config.max_steps), config.seed_for(at)) for at, each in enumerate(bare)]

    def record_scoring(self, episodes: Sequence[Episode]) -> None:
        _require_most_to_work(episodes, "that were scored")
        self.wins[self.step] = [episode.won if episode.graded else None for episode in episodes]


_STATE = TypeAdapter(TrainState)


def _require_most_to_work(episodes: Sequence[Episode], which: str) -> None:
    """So that an outage is played again, and does not use up the training or decide a rate."""
    if 2 * len(broken := [each for each in episodes if each.error and not each.layer_fault]) > len(episodes):
        raise EnvrigError(
            f"{len(broken)} of the {len(episodes)} episodes {which} ended in an error. Once that is mended, the same "
            f"command goes on. The first:\n{broken[0].error}"
        )
