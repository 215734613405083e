"""GRPO for the offline agent's small policy. Each batch is used once, so the ratio that GRPO clips is always 1."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import NamedTuple

from envrig.agents.offline.policy import TrainablePolicy, Weights
from envrig.core import Environment, Wrapper, play, wrap
from envrig.method.train.config import History, Reward, TrainConfig, reward_of, with_errors_at_the_mean
from envrig.runner.jobs import Job, Plan
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest

_TESTS = 4  # after the one before training


class Played(NamedTuple):
    rewards: list[Reward]
    wins: list[bool | None]
    gradient: dict[tuple[str, str], float]
    error: str | None


@dataclass(frozen=True)
class Group(Job[Played]):
    """Rollouts of one task, and the gradient of the policy that favours the better ones."""

    LABEL = "groups"

    weights: Weights
    entry: Wrapper
    seeds: Sequence[int]
    max_steps: int

    @property
    def id(self) -> str:
        return digest("group", self.entry, self.seeds)

    def run(self, env: Environment) -> Played:
        policies = {seed: TrainablePolicy(self.weights) for seed in self.seeds}
        episodes = [
            play(policy, wrap(env, self.entry), str(self.entry.task_id), max_steps=self.max_steps, seed=seed)
            for seed, policy in policies.items()
        ]
        rewards = list(map(reward_of, episodes))
        gradient: defaultdict[tuple[str, str], float] = defaultdict(float)
        for policy, advantage in zip(policies.values(), advantages(rewards), strict=True):
            for what, when, slope in policy.gradient() if advantage else ():
                gradient[what, when] += advantage * slope / len(episodes)
        wins = [episode.won if episode.graded else None for episode in episodes]
        return Played(rewards, wins, gradient, next((episode.error for episode in episodes if episode.error), None))

    def crashed(self, reason: str) -> Played:
        return Played([None] * len(self.seeds), [None] * len(self.seeds), {}, reason)


def advantages(rewards: Sequence[Reward]) -> list[float]:
    filled = with_errors_at_the_mean(rewards)
    mean, spread = fmean(filled), pstdev(filled)
    return [(reward - mean) / spread if spread > 1e-9 else 0.0 for reward in filled]


def train(config: TrainConfig) -> Plan[History]:
    weights: dict[str, dict[str, float]] = {}
    history = History()
    tested = {round(config.steps * share / _TESTS) for share in range(_TESTS + 1)}
    for step in range(config.steps + 1):
        if step:
            entries = enumerate(config.entries(step))
            seeded = ((entry, [config.seed_for(step, at, n) for n in range(config.group)]) for at, entry in entries)
            groups: list[Played] = yield [Group(weights, entry, seeds, config.max_steps) for entry, seeds in seeded]
            history.groups.append([group.rewards for group in groups])
            for (what, when), slope in (item for group in groups for item in group.gradient.items()):
                row = weights.setdefault(what, {})
                row[when] = row.get(when, 0.0) + config.learning_rate * slope / config.batch
        if step in tested:
            bare = (Wrapper(task_id=task.id, layers=[]) for task in config.scored)
            tests: list[Played] = yield [
                Group(weights, e, [config.seed_for(e.task_id)], config.max_steps) for e in bare
            ]
            if all(test.error for test in tests):
                raise EnvrigError(f"every scored episode ended in an error. The first:\n{tests[0].error}")
            history.wins[step] = [test.wins[0] for test in tests]
    return history
