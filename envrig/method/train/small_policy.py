"""GRPO for the offline agent's small policy. Each batch is used once, so the ratio that GRPO clips is always 1."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, pstdev

from envrig.agents.offline.policy import TrainablePolicy, Weights
from envrig.core import Environment
from envrig.method.train.attempts import Attempt, Played
from envrig.method.train.config import TrainConfig
from envrig.method.train.state import Reward, TrainState, reward_of
from envrig.runner.jobs import Job, Plan
from envrig.utils.identity import digest

logger = logging.getLogger(__name__)

_SCORED_PER_JOB = 16  # the weights travel with each job
_RATE, _FIRST_SQUARES = 0.3, 0.0075**2


@dataclass(frozen=True)
class Group(Job[Played]):
    """Rollouts, and the gradient of the policy that favours the better ones. Only the search needs their steps."""

    weights: Weights
    attempts: Sequence[Attempt]
    keeps_steps: bool = False
    learns: bool = True

    @property
    def id(self) -> str:
        return digest("group", self.attempts[0], len(self.attempts))

    def run(self, env: Environment) -> Played:
        policies = [TrainablePolicy(self.weights) for _ in self.attempts]
        episodes = [attempt.play(policy, env) for attempt, policy in zip(self.attempts, policies, strict=True)]
        gradient: defaultdict[tuple[str, str], float] = defaultdict(float)
        for policy, episode, advantage in zip(
            policies, episodes, advantages(list(map(reward_of, episodes))), strict=True
        ):
            for what, when, slope in policy.gradient() if advantage and self.learns else ():
                gradient[what, when] += advantage * slope / len(episode.own_steps) / len(episodes)
        return Played(episodes if self.keeps_steps else [replace(each, steps=()) for each in episodes], gradient)

    def crashed(self, reason: str) -> Played:
        return Played([attempt.broken(reason) for attempt in self.attempts], {})


def advantages(rewards: Sequence[Reward]) -> list[float]:
    """An episode that broke is neither reinforced nor punished."""
    graded = [reward for reward in rewards if reward is not None] or [0]
    mean, spread = fmean(graded), pstdev(graded)
    return [(reward - mean) / spread if reward is not None and spread > 1e-9 else 0.0 for reward in rewards]


def train(config: TrainConfig, checkpoint: Path) -> Plan[TrainState]:
    state = TrainState.resumed(config, file := checkpoint / "state.json")
    if state.step:
        logger.info("%s, seed %d: resuming after step %d.", config.arm, config.seed, state.step)
    while True:
        if attempts := state.scoring_due(config):
            parts = (attempts[at : at + _SCORED_PER_JOB] for at in range(0, len(attempts), _SCORED_PER_JOB))
            scored: list[Played] = yield [Group(state.weights, part, learns=False) for part in parts]
            state.record_scoring([episode for part in scored for episode in part.episodes])
        state.save(file)
        if state.step == config.steps:
            return state
        groups = state.next_groups(config)
        played: list[Played] = yield [Group(state.weights, group, config.wraps) for group in groups]
        state.record_step(groups, [group.episodes for group in played])
        _update(state, played, config.schedule.learning_rate)


def _update(state: TrainState, groups: Sequence[Played], learning_rate: float) -> None:
    """By Adagrad: without it, the weights that every step touches swing, and those of rare words hardly move."""
    gradient: defaultdict[tuple[str, str], float] = defaultdict(float)
    for key, slope in (item for group in groups for item in group.gradient.items()):
        gradient[key] += slope / len(groups)
    for (what, when), slope in gradient.items():
        weights, squares = state.weights.setdefault(what, {}), state.squares.setdefault(what, {})
        squares[when] = squares.get(when, _FIRST_SQUARES) + slope**2
        weights[when] = weights.get(when, 0.0) + _RATE * learning_rate * slope / squares[when] ** 0.5
