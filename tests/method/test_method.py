from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Counting, Faulty, InlineRunner, bag_of_words, make_objective

from envrig import Action, Chain, Contract, EnvrigError, Skill, Stage, Wrapper
from envrig.method.baseline import play_baseline
from envrig.method.cluster import cluster_failures, group
from envrig.method.context import minable
from envrig.method.control import play_control
from envrig.method.curation import best_supported, deduplicate
from envrig.method.evaluate import evaluate_arms
from envrig.method.generate import ProposeJob, first_proposals
from envrig.method.mine import mine_skills
from envrig.method.protocols import Brief
from envrig.method.retrieval import retrieve, skills_by_task
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, RolloutConfig
from envrig.method.rows import Round, SkillRow
from envrig.method.tasks import scored_tasks, select_tasks
from envrig.method.validate import validate_wrappers
from envrig.params import EnvParams, MinerParams, RetrievalParams

AT = Round(0)
TASKS = Counting().tasks()
UP, SUBMIT = Action.do("up"), Action.do("submit")


class Mending(Faulty):
    def reset(self, task_id, seed=0):
        self.wrecked = False
        return super().reset(task_id, seed)


def rollout_config(agent):
    return RolloutConfig(Role("agent", f"toys:{agent}"), 10, "")


@given(st.integers(1, 9), st.integers(0, 9))
def test_training_dev_and_held_out_tasks_never_overlap(train_tasks, dev_tasks):
    rows = select_tasks(
        Counting(), EnvParams(bridge="toys:Counting", train_tasks=train_tasks, dev_tasks=dev_tasks, eval_tasks=1)
    )
    assert len({row.task_id for row in rows}) == len(rows)
    expected = {"training": min(train_tasks, 7), "dev": min(dev_tasks, max(0, 7 - train_tasks)), "held-out": 1}
    assert Counter(row.role for row in rows) == Counter(expected)
    assert all((row.role == "held-out") == (row.task_id in ("to-8", "to-9")) for row in rows)


def test_scoring_dev_leaves_held_out_tasks_unseen():
    params = EnvParams(bridge="toys:Counting", train_tasks=3, eval_splits=["dev"])
    rows = select_tasks(Counting(), params)
    assert {row.role for row in rows} == {"training", "dev"}
    assert [row.split for row in scored_tasks(rows, params)] == ["dev"] * 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"eval_splits": ["train"]}, "no held-out split"), ({"eval_splits": ["dev"]}, "Lower env.train_tasks")],
)
def test_a_split_that_cannot_be_scored_is_refused(settings, message):
    with pytest.raises(EnvrigError, match=message):
        select_tasks(Counting(), EnvParams(bridge="toys:Counting", **settings))


def test_errors_enter_no_cluster_and_a_stage_of_nothing_else_fails():
    runner = InlineRunner(Mending())
    rows = play_baseline(runner, ArmAgent(rollout_config("Guesser"), AT), TASKS[:3], 20)
    _, failures = cluster_failures(runner, Role("designer", "offline"), bag_of_words, AT, rows)
    assert {row.outcome for row in rows} == {"success", "failure", "error"}
    assert {row.episode_id for row in failures} == {row.episode_id for row in rows if row.outcome == "failure"}
    with pytest.raises(EnvrigError, match="all 2 episodes ended in an error"):
        play_baseline(runner, ArmAgent(rollout_config("Counter"), AT), [TASKS[2]], 2)


@pytest.mark.parametrize("planted", [2, 3, 5])
def test_the_number_of_clusters_is_found(planted):
    rng = np.random.default_rng(planted)
    labels = rng.integers(planted, size=120)
    vectors = (np.eye(16)[labels] + rng.normal(0, 0.08, (120, 16))).astype(np.float32)
    assert sorted(map(sorted, group(vectors))) == sorted(np.flatnonzero(labels == n).tolist() for n in range(planted))


def test_identical_descriptions_are_one_cluster():
    assert group(bag_of_words(["the same"] * 4)) == [[0, 1, 2, 3]]


def test_never_won_tasks_get_easier_always_won_harder_and_the_rest_nothing():
    runner, designer = InlineRunner(Counting()), Role("designer", "offline")
    rows = play_baseline(
        runner, ArmAgent(replace(rollout_config("Guesser"), max_steps=3), AT), [TASKS[0], TASKS[6]], 30
    )
    rows += play_baseline(runner, ArmAgent(rollout_config("Counter"), AT), [TASKS[1]], 2)
    proposals = first_proposals(
        designer,
        make_objective("signal", rollouts=5),
        AT,
        TASKS,
        rows,
        *cluster_failures(runner, designer, bag_of_words, AT, rows),
        10,
    )
    assert [(each.brief.task.id, each.brief.direction, bool(each.cluster_id)) for each in proposals] == [
        ("to-2", "harder", False),
        ("to-7", "easier", True),
    ]


IDEAS = [
    ([Contract(code="def filter_action(action, state, memory):\n    return action")], "refused", "changed nothing"),
    ([Contract(code="1 / 0")], "refused", "ZeroDivisionError"),
    ([Stage(actions=[UP, UP, UP])], "rejected", "not shown to be solvable"),
    ([Stage(actions=[UP, UP]), Contract(use="block", args={"pattern": "up"})], "rejected", "trivial"),
    ([Contract(use="block", args={"pattern": "down"})], "rejected", "changed nothing for this agent"),
    ([Stage(actions=[UP, UP, SUBMIT]), Chain(task_id="to-2")], "refused", "wins the task before the agent acts"),
    ([Stage(actions=[UP, UP])], "accepted", "of 20 rollouts won"),
    ([Stage(actions=[UP])], "never tried", ""),
]


class ListedDesigner:
    def propose(self, brief, ask):
        return Wrapper(layers=IDEAS[len(brief.attempts)][0])


def validated(max_revisions):
    runner = InlineRunner(Counting())
    proposal = ProposeJob(Role("designer", "test_method:ListedDesigner"), AT, None, Brief(TASKS[1], "easier", [], None))
    [first], guesser = runner.run([proposal]), replace(rollout_config("Guesser"), max_steps=30)
    return runner, *validate_wrappers(
        runner,
        ArmAgent(guesser, proposal.round, "reshaped"),
        make_objective("signal", rollouts=20),
        max_revisions,
        [proposal],
        first,
        {(None, "to-2")},
    )


def test_every_attempt_is_kept_with_its_reason_until_one_is_accepted():
    runner, wrappers, episodes = validated(max_revisions=9)
    assert [row.status for row in wrappers] == [status for _, status, _ in IDEAS[:-1]]
    assert all(reason in row.reason for row, (*_, reason) in zip(wrappers, IDEAS, strict=False))
    last_brief = [job for job in runner.jobs if isinstance(job, ProposeJob)][-1].brief
    assert [attempt.reason for attempt in last_brief.attempts] == [row.reason for row in wrappers[:-1]]
    mined = {row.wrapper_id for row in minable(episodes, wrappers, {}, review_required=False)}
    assert mined == {row.wrapper_id for row in wrappers if row.status != "refused"}
    first, *_, last = (row.wrapper_id for row in wrappers if row.rollouts)
    decisions = {first: "rejected", last: "approved"}
    assert {row.wrapper_id for row in minable(episodes, wrappers, decisions, False)} == mined - {first}
    assert {row.wrapper_id for row in minable(episodes, wrappers, decisions, True)} == {last}


def test_an_environment_that_breaks_in_a_replay_is_counted_and_stops_no_mining():
    played = play_baseline(InlineRunner(Counting()), ArmAgent(rollout_config("Counter"), AT), TASKS[:3], 1)
    miner, runner = Role("miner", "offline"), InlineRunner(Mending())
    assert mine_skills(runner, miner, MinerParams(), bag_of_words, AT, "original", TASKS, played)[1].faults == 1


def test_revisions_are_limited():
    assert len(validated(max_revisions=2)[1]) == 3


def lost_once(runner, tasks):
    return play_baseline(runner, ArmAgent(replace(rollout_config("Counter"), max_steps=1), AT), tasks, 1)


@given(st.integers(0, 60))
def test_the_control_spends_exactly_and_takes_unsolved_tasks_first(budget):
    runner, tasks = InlineRunner(Counting()), TASKS[:3]
    baseline = play_baseline(runner, ArmAgent(rollout_config("Counter"), AT), tasks[:1], 1) + lost_once(
        runner, tasks[1:]
    )
    runner.jobs.clear()
    rows = {
        row.episode_id: row
        for row in play_control(runner, ArmAgent(rollout_config("Guesser"), AT, "original"), tasks, baseline, budget)
    }
    assert len(rows) == len(runner.jobs) == budget
    solved = {"to-1"}
    for row in (rows[job.id] for job in runner.jobs):
        assert row.task_id not in solved or len(solved) == 3
        solved |= {row.task_id} if row.record.won else set()


def test_once_all_are_solved_the_control_spreads_evenly_over_the_tasks_that_work():
    runner, tasks = InlineRunner(Mending()), [*TASKS[:2], *TASKS[4:5], TASKS[2]]
    rows = play_control(
        runner,
        ArmAgent(rollout_config("Counter"), AT, "original"),
        tasks,
        play_baseline(runner, ArmAgent(rollout_config("Counter"), AT), tasks, 1),
        11,
    )
    assert sorted(Counter(row.task_id for row in rows).values()) == [3, 4, 4]


@given(st.integers(1, 300))
def test_a_control_that_counts_another_cost_spends_no_less_and_little_more(budget):
    runner = InlineRunner(Counting())
    baseline = play_baseline(runner, ArmAgent(rollout_config("Guesser"), AT), TASKS[:3], 5)
    rows = play_control(
        runner, ArmAgent(rollout_config("Guesser"), AT, "original"), TASKS[:3], baseline, budget, lambda row: row.steps
    )
    assert budget <= sum(row.steps for row in rows) < budget + 3 * 10


def test_duplicates_fold_into_the_better_supported_skill_unless_their_data_differ():
    words = "always run the whole test suite before you hand in any change"
    strong = Skill("Test", "coding", words, support=3, sources=("a",))
    twin = Skill("Test", "coding", words + " please", sources=("b",))
    other, variant = Skill("Scroll", "browsing", "read to the end"), replace(twin, data={"steps": 1})
    kept = deduplicate([twin, other, variant, strong], bag_of_words)
    assert kept[0] == replace(strong, support=4, sources=("a", "b"))
    assert len(kept) == 3


def test_a_full_bank_keeps_the_best_of_each_kind():
    skills = [
        Skill(f"{kind}{n}", "", "", kind, support=n * weight) for kind, weight in (("a", 1), ("b", 9)) for n in (1, 2)
    ]
    assert [skill.title for skill in best_supported(skills, 3)] == ["a2", "b2", "a1"]


def bank(arm, *entries):
    return [
        SkillRow(when, 0, 1, arm, Skill(when, when, "", kind), bag_of_words([when])[0].tolist())
        for kind, when in entries
    ]


def test_retrieval_takes_the_nearest_of_each_kind():
    skills = bank("original", ("a", "paint a wall"), ("a", "count to nine"), ("a", "count up"), ("b", "sing"))
    assert [
        list(found) for found in retrieve(skills, bag_of_words(["count to nine", "paint"]), RetrievalParams(top_k=1))
    ] == [
        ["count to nine", "sing"],
        ["paint a wall", "sing"],
    ]


def test_mmr_passes_over_a_near_copy():
    skills = bank("original", ("a", "count to nine"), ("a", "count to nine now"), ("a", "go up"))
    goal = bag_of_words(["count up to nine"])
    cosine, mmr = (list(retrieve(skills, goal, RetrievalParams(method=m, top_k=2))[0]) for m in ("cosine", "mmr"))
    assert (cosine, mmr) == (["count to nine", "count to nine now"], ["count to nine", "go up"])


def test_arms_meet_the_same_luck_on_a_task():
    banks = {"none": [], "original": [], "reshaped": bank("reshaped", ("a", "x"))}
    rows = evaluate_arms(
        InlineRunner(Counting()),
        [
            ArmAgent(rollout_config("Guesser"), AT, arm, skills_by_task(bank, TASKS, bag_of_words, RetrievalParams()))
            for arm, bank in banks.items()
        ],
        TASKS,
    )
    plays = {arm: [row.record.steps for row in rows if row.arm == arm] for arm in ("none", "original", "reshaped")}
    assert plays["none"] == plays["original"] == plays["reshaped"]
    assert {row.arm for row in rows if row.skill_ids} == {"reshaped"}
    assert len({row.episode_id for row in rows}) == len(rows)
