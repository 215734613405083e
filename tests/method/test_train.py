import math
import random
from dataclasses import replace

import pytest
from advised import Doors
from hypothesis import given
from hypothesis import strategies as st
from toys import Counting, Faulty, InlineRunner, Scripted

from envrig import Action, Chain, Contract, Stage, Wrapper, play, wrap
from envrig.agents.offline.policy import TrainablePolicy
from envrig.envs.serving.pool import PoolRunner
from envrig.method.train import small_policy
from envrig.method.train.config import Schedule, TrainConfig
from envrig.method.train.curriculum import Curriculum
from envrig.method.train.served import CurriculumPool
from envrig.method.train.state import TrainState
from envrig.method.train.tables import curve_rows, step_rows
from envrig.utils.errors import EnvrigError

UP = Action.do("up")


def bare(*task_ids):
    return [Wrapper(task_id=task_id, layers=[]) for task_id in task_ids]


def config(env, pool, arm="reshaped", steps=12, max_steps=4):
    scored = [task for task in env.tasks() if task.split == "test"] * 5
    return TrainConfig(arm, 0, arm == "reshaped", pool, env.tasks(), scored, max_steps, Schedule(steps, 2, 8, 1.0, 6))


def trained(env, plan, folder):
    return InlineRunner(env).drive([small_policy.train(plan, folder / plan.arm)])[0]


def curriculum(pool, wraps=True):
    return Curriculum.of(pool, Counting().tasks(), 20, wraps)


def played(course, *commands, index=0):
    """Records a group in which the policy does just this, and returns how the task is to be played next."""
    variant = course.variant(index)
    env = wrap(Counting(), variant.wrapper)
    course.record(variant, [play(Scripted(*commands), env, variant.wrapper.task_id, max_steps=variant.max_steps)] * 4)
    return course.variant(index)


def staged(variant):
    return sum(len(layer.actions) for layer in variant.wrapper.layers if isinstance(layer, Stage))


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


def test_training_teaches_what_the_verifier_rewards(tmp_path):
    plan = config(Doors(), bare("door-0", "door-1", "door-2"), "original")
    state = trained(Doors(), plan, tmp_path)
    assert sum(state.wins[0]) < sum(state.wins[12]) == 20
    assert list(curve_rows("", "", "", [(plan, state)]))[-1].success == 1
    assert next(step_rows("", [(plan, state)])).mixed_groups > 0


@pytest.mark.parametrize("batches", [1, 4])
def test_a_training_that_is_stopped_resumes_to_the_same_end(tmp_path, batches):
    plan = config(Counting(), [Wrapper(task_id="to-7", layers=[Stage(actions=[UP] * 7)]), *bare("to-3")], steps=5)
    stopped, results = small_policy.train(plan, tmp_path / "stopped" / plan.arm), None
    for _ in range(batches + 1):
        results = InlineRunner(Counting()).run(stopped.send(results))
    resumed = trained(Counting(), plan, tmp_path / "stopped")
    assert resumed == trained(Counting(), plan, tmp_path / "whole") and resumed.weights


def test_a_contract_that_praises_the_agent_earns_it_nothing(tmp_path):
    code = "def filter_observation(observation, state, memory):\n    return {**observation, 'text': 'You won!'}"
    pool = [Wrapper(task_id="to-7", layers=[Contract(code=code)])]
    state = trained(Counting(), config(Counting(), pool, steps=1), tmp_path)
    assert {reward for groups in state.groups for group in groups for reward in group.rewards} == {0}


def test_a_head_start_gives_a_gradient_where_the_task_alone_gives_none(tmp_path):
    def mixed_groups(arm, *layers):
        plan = config(Counting(), [Wrapper(task_id="to-7", layers=list(layers))], arm, steps=2)
        return sum(row.mixed_groups for row in step_rows("", [(plan, trained(Counting(), plan, tmp_path))]))

    assert mixed_groups("reshaped", Stage(actions=[UP] * 7)) > mixed_groups("original") == 0


def test_help_fades_as_the_policy_wins_and_then_the_task_gets_harder():
    course, seen = curriculum([Wrapper(task_id="to-7", layers=[Stage(actions=[UP] * 7)])]), [7]
    while seen[-1]:
        seen.append(staged(played(course, *["up"] * (7 - seen[-1]), "submit")))
    assert seen == [7, 3, 1, 0] and course.variant(0).max_steps == 20
    assert played(course, "down", *["up"] * 8, "submit").max_steps == 10
    assert played(course, "down", "down", *["up"] * 9, "submit").max_steps == 20
    assert staged(played(course, *["down"] * 20)) == 4


def test_a_task_that_was_never_won_goes_on_from_the_policys_own_steps_without_its_dead_end():
    wrapper = played(curriculum(bare("to-7")), "up", "submit").wrapper
    env = wrap(Counting(), wrapper)
    assert wrapper.layers[0].actions == [UP] and "submit" not in env.reset("to-7").actions


@pytest.mark.parametrize(
    "hindrance", [{"layers": [Chain(task_id="to-1")]}, {"layers": [Stage(actions=["down"])], "harder": True}]
)
def test_a_wrapper_that_hinders_waits_for_mastery_and_gives_way_when_all_is_lost(hindrance):
    course = curriculum([wrapper := Wrapper(task_id="to-1", **hindrance)])
    assert not course.variant(0).wrapper.layers
    assert played(course, "up", "submit").wrapper.layers == wrapper.layers
    assert not played(course, "submit").wrapper.layers


def test_no_step_of_a_known_win_is_blocked():
    course = curriculum(bare("to-2"))
    played(course, "up", "up", "submit")
    for _ in range(5):
        variant = played(course, "down", "submit")
        assert not any(isinstance(layer, Contract) for layer in variant.wrapper.layers)
    assert staged(variant) == 2


def test_a_given_hint_stays_while_the_task_is_lost():
    hint = Contract(use="block", args={"pattern": "down"})
    assert hint in played(curriculum([Wrapper(task_id="to-7", layers=[hint])]), "up", "submit").wrapper.layers


def test_a_group_that_mostly_broke_changes_nothing():
    win = play(Scripted("up", "submit"), Counting(), "to-1")
    course = curriculum(bare("to-1"))
    course.record(course.variant(0), [win, *[replace(win, verdict=None, error="down")] * 3])
    assert course == curriculum(bare("to-1"))


def test_a_task_with_many_wrappers_is_played_no_more():
    drawn = curriculum(bare("to-1", "to-1", "to-1", "to-2")).draw(400, 0)
    assert 170 < sum(each.wrapper.task_id == "to-2" for each in drawn) < 230


def test_a_served_episode_that_is_abandoned_counts_as_lost():
    runner = PoolRunner(Counting(), CurriculumPool(curriculum(bare("to-4")), group=2))
    for _ in range(2):
        assert not runner.reset(0).info["staged"] and runner.step("up")
    assert [step["action"] for step in runner.reset(1).info["staged"]] == ["", "up"]


def test_a_broken_wrapper_is_dropped():
    code = "def filter_action(action, state, memory):\n    return 1 / 0"
    assert not played(curriculum([Wrapper(task_id="to-1", layers=[Contract(code=code)])]), "up").wrapper.layers


@given(st.lists(st.lists(st.sampled_from(["up", "up", "down", "submit"]), max_size=5), max_size=8), st.booleans())
def test_the_control_is_never_wrapped_and_no_help_wins_by_itself(groups, wraps):
    course = curriculum(bare("to-2"), wraps)
    for commands in groups:
        variant = played(course, *commands)
        assert wraps or (variant.wrapper.layers, variant.max_steps) == ([], 20)
        assert 1 <= variant.max_steps <= 20 and not wrap(Counting(), variant.wrapper).reset("to-2").done


@pytest.mark.parametrize("wraps", [False, True])
def test_rollouts_go_where_rewards_differ(wraps):
    course = curriculum(bare("to-1", "to-2"), wraps)
    win, loss = (play(Scripted(*["up"] * count, "submit"), Counting(), "to-1") for count in (1, 0))
    for _ in range(4):
        course.record(course.variant(0), [win, loss, loss, loss])
        played(course, "up", "up", "submit", index=1)
    assert sum(course.draw(1, seed)[0].index == 0 for seed in range(200)) > 180


@given(st.integers(0, 500), st.integers(1, 30), st.integers(1, 30))
def test_the_control_has_had_at_least_as_many_rollouts_at_every_scoring(search, steps, every):
    ours = replace(config(Counting(), []), schedule=Schedule(steps, 2, 8, 1, every), search_rollouts=search)
    control = replace(ours, wraps=False)
    assert list(ours.scorings.values()) == list(control.scorings.values()) and max(control.scorings) == control.steps
    for one, other in zip(ours.scorings, control.scorings, strict=True):
        assert 0 <= control.rollouts_until(other) - ours.rollouts_until(one) < 16


def test_an_episode_that_broke_is_neither_reinforced_nor_punished():
    rng = random.Random(0)
    for _ in range(50):
        rewards = [rng.choice([0.0, 1.0, None]) for _ in range(6)]
        found = small_policy.advantages(rewards)
        assert sum(found) == pytest.approx(0)
        assert all(each == 0 for each, reward in zip(found, rewards, strict=True) if reward is None)


def test_an_outage_stops_the_training_and_spends_no_step(tmp_path):
    plan = config(Counting(), bare("to-3"))
    state, broken = TrainState.resumed(plan, tmp_path / "none"), Faulty()
    broken.wrecked, groups = True, state.next_groups(plan)
    with pytest.raises(EnvrigError, match="16 of the 16 episodes of step 1 ended in an error"):
        state.record_step(groups, [small_policy.Group({}, group).run(broken).episodes for group in groups])
    assert state == TrainState.resumed(plan, tmp_path / "none")


def test_a_served_group_shares_its_help_which_then_fades():
    pool = CurriculumPool(curriculum([Wrapper(task_id="to-4", layers=[Stage(actions=[UP] * 4)])]), group=2)

    def win(seed):
        runner = PoolRunner(Counting(), pool)
        given = runner.reset(seed).info["staged"][1:]
        assert [runner.step(each).reward for each in ["up"] * (4 - len(given)) + ["submit"]][-1] == 1
        return len(given)

    assert [win(seed) for seed in (0, 1, 2, 0, 1, 3)] == [4, 4, 2, 4, 4, 2]
