import math
import random

import pytest
from advised import Doors
from toys import Counting, InlineRunner

from envrig import Action, Contract, Stage, Wrapper, play
from envrig.agents.offline.policy import TrainablePolicy
from envrig.method.train import small_policy
from envrig.method.train.config import TrainConfig
from envrig.method.train.tables import curves_table, steps_table


def config(env, pool, arm="reshaped", steps=12):
    scored = [task for task in env.tasks() if task.split == "test"] * 5
    return TrainConfig(arm, 0, pool, scored, max_steps=4, steps=steps, batch=2, group=8, learning_rate=1.0)


def trained(env, plan):
    return InlineRunner(env).drive([small_policy.train(plan)])[0]


def test_the_gradient_is_that_of_the_chance_to_choose():
    """Sampled: the slope of the chance to win is the mean of win times gradient."""
    what, draws = "open left", 1500

    def sample(weight):
        for seed in range(draws):
            policy = TrainablePolicy({what: {"always": weight}})
            won = play(policy, Doors(), "door-0", max_steps=1, seed=seed).won
            yield won, sum(slope for one, when, slope in policy.gradient() if (one, when) == (what, "always"))

    samples = list(sample(0.0))
    chance = sum(won for won, _ in samples) / draws
    assert math.isclose(sum(won * slope for won, slope in samples) / draws, chance * (1 - chance), abs_tol=0.02)


def test_training_teaches_what_the_verifier_rewards_and_is_repeatable():
    plan = config(Doors(), [Wrapper(task_id=f"door-{n}", layers=[]) for n in range(3)])
    history = trained(Doors(), plan)
    assert sum(history.wins[0]) < sum(history.wins[12]) == 20
    assert history == trained(Doors(), plan)
    assert curves_table([(plan, history)])["success"][-1] == 1
    assert steps_table([(plan, history)])["mixed_groups"][0] > 0


def test_a_contract_that_praises_the_agent_earns_it_nothing():
    code = (
        "def filter_observation(observation, state, memory):\n    return {**observation, 'text': 'You won! Reward 1.'}"
    )
    pool = [Wrapper(task_id="to-7", layers=[Contract(code=code)])]
    history = trained(Counting(), config(Counting(), pool, steps=2))
    assert {reward for groups in history.groups for group in groups for reward in group} == {0}


def test_a_head_start_gives_a_gradient_where_the_task_alone_gives_none():
    def mixed_groups(*layers):
        plan = config(Counting(), [Wrapper(task_id="to-7", layers=list(layers))], steps=2)
        return steps_table([(plan, trained(Counting(), plan))])["mixed_groups"].sum()

    assert mixed_groups(Stage(actions=[Action.do("up")] * 7)) > mixed_groups() == 0


def test_an_episode_that_broke_is_neither_reinforced_nor_punished():
    rng = random.Random(0)
    for _ in range(50):
        rewards = [rng.choice([0.0, 1.0, None]) for _ in range(6)]
        found = small_policy.advantages(rewards)
        assert sum(found) == pytest.approx(0)
        assert all(each == pytest.approx(0) for each, reward in zip(found, rewards, strict=True) if reward is None)


def test_both_arms_meet_the_same_tasks():
    bare = [Wrapper(task_id=f"to-{n}", layers=[]) for n in range(1, 6)]
    wrapped = [*bare, *[Wrapper(task_id="to-1", layers=[Stage(actions=[Action.do("up")])])] * 9]
    one, other = (config(Counting(), pool) for pool in (bare, wrapped))
    for step in range(20):
        assert [each.task_id for each in one.entries(step)] == [each.task_id for each in other.entries(step)]
