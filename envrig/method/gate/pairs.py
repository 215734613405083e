"""Play the same tasks with the same seeds under two sets of skills."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from envrig.core import Episode, Skill, Task
from envrig.method.retrieval import ConversationBank
from envrig.method.rollouts import ArmAgent, RolloutConfig, require_some_graded
from envrig.method.rows import Round
from envrig.runner.runner import Runner

SkillsByTask = Mapping[str, dict[str, Skill]]


class Pair(NamedTuple):
    seed: int
    before: Episode
    after: Episode

    @property
    def gain(self) -> int:
        return self.after.won - self.before.won

    @property
    def graded(self) -> bool:
        return self.before.graded and self.after.graded


@dataclass(frozen=True)
class PairedRollouts:
    runner: Runner
    rollout_config: RolloutConfig
    seeds: int

    def pairs(
        self,
        tasks: Sequence[Task],
        before: SkillsByTask,
        after: SkillsByTask,
        banks: Sequence[ConversationBank | None] = (None, None),
    ) -> list[Pair]:
        """Where both sides get the same skills, the journal answers for the second."""
        places = [(seed, task) for seed in range(self.seeds) for task in tasks]
        agents = [
            ArmAgent(self.rollout_config, Round(0), None, skills, bank=bank)
            for skills, bank in zip((before, after), banks, strict=True)
        ]
        one, other = (
            self.runner.run([replace(agent, round=Round(seed)).rollout("gate", task) for seed, task in places])
            for agent in agents
        )
        require_some_graded(one + other)
        return [Pair(seed, a.record, b.record) for (seed, _), a, b in zip(places, one, other, strict=True)]


def gains_by_task(pairs: Sequence[Pair]) -> list[float]:
    """The task is the unit of every test here, since its rollouts share too much to count as independent."""
    gains = defaultdict(list)
    for pair in pairs:
        if pair.graded:
            gains[pair.before.task_id].append(pair.gain)
    return [fmean(each) for each in gains.values()]
