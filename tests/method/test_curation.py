"""What becomes of a miner's skills before they reach a bank."""

import random
from dataclasses import replace

import planted
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import last_said, model, role_model
from toys import InlineRunner, bag_of_words

from envrig import Action, Episode, Observation, Skill, Step, Task, Verdict
from envrig.method.baseline import play_baseline
from envrig.method.curation import Flaws, curated
from envrig.method.miner.curator import Curator
from envrig.method.miner.examples import example_of
from envrig.method.particulars import Particulars
from envrig.method.retrieval import bank_of
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, RolloutConfig, without_own_skills
from envrig.method.rows import Round
from envrig.method.skill_tests import SkillTests


def episode(task_id, goal, *exchanges, won=True, feedback="", listed=None):
    actions = [(Action.parse(sent) or Action.do(sent), reply) for sent, reply in exchanges]
    steps = tuple(Step(action, action, Observation(reply, listed)) for action, reply in actions)
    return Episode(
        task_id, goal, 0, Step(env_observation=Observation("")), steps, Verdict.of(won, feedback), id=task_id
    )


def flaws_of(*episodes):
    return Flaws(Particulars([Task(e.task_id, e.goal) for e in episodes], {e.task_id: [e] for e in episodes}))


QUIZ = flaws_of(
    episode(
        "q1", "Which city?", ("open fridge 1", "ok"), ('run(code="python3 a.py")', ""), ('answer(text="Paris")', "")
    ),
    episode("q2", "How much for #W2378156?", ("go to fridge 1", "python3"), ('answer(text="1,234.5")', "")),
    episode("q3", "How many?", ('answer(text="no idea")', ""), won=False, feedback="Expected 42, as Smith says."),
)


@pytest.mark.parametrize("text", ["Say PARIS.", "It is 1,234.5 dollars", "Answer 42.", "Cancel #W2378156", "Ask Smith"])
def test_a_skill_that_states_a_training_tasks_answer_or_its_values_is_caught(text):
    assert "belongs to one training task" in QUIZ(Skill("t", "w", text))


@pytest.mark.parametrize(
    "text", ["Cool it in fridge 1.", "Run python3 with utf-8 within 5 steps.", "Compare 420 prices"]
)
def test_what_belongs_to_the_environment_is_no_flaw(text):
    assert QUIZ(Skill("t", "w", text)) == ""


@pytest.mark.parametrize(
    "way", [["answer Oslo"], ['answer(text="Oslo")', "submit()"], ['answer(all=["Oslo", "Bern"])']]
)
def test_an_answer_is_caught_however_it_was_given(way):
    flaws = flaws_of(episode("a", "Where?", *((sent, "") for sent in way)), episode("b", "Who?", ("answer Ada", "")))
    assert "states 'oslo'" in flaws(Skill("t", "w", "It is Oslo."))


def test_the_numbers_of_a_workflows_steps_are_no_answer():
    flaws = flaws_of(episode("a", "How many?", ("answer(n=2)", "")), episode("b", "Who?", ("answer Ada", "")))
    assert not flaws(Skill("t", "w", "1. Read. 2. Count.")) and flaws(Skill("t", "w", "1. Read. 2. Say 2."))


FLAWED, SOUND = Skill("Know", "w", "Say Paris.", sources=("a",)), Skill("Read", "w", "Read first.", sources=("b",))
EDIT = "<edit>\n2\n<title>Know</title><when>w</when><content>Name the city.</content></edit>"


def curating(*answers, kept=(), new=(SOUND, FLAWED)):
    with model(*answers) as (_, requests):
        curate = lambda bank, new, flaw_in: Curator(role_model("miner"), flaw_in).curate(bank, new)  # noqa: E731
        return *curated(kept, new, QUIZ, curate, bag_of_words, 10), requests


def test_a_flawed_lesson_is_sent_back_until_it_is_rewritten():
    bank, _, requests = curating("<nothing/>", EDIT)
    assert "TO EDIT: it states 'paris'" in last_said(requests[0]) and "still states" in last_said(requests[1])
    assert {(skill.content, skill.sources) for skill in bank} == {("Read first.", ("b",)), ("Name the city.", ("a",))}


@pytest.mark.parametrize(
    "answer", ["<nothing/>", "Sorry.", "<merge>7, 0</merge>", "<merge>2. Know: say 1 word.</merge>"]
)
def test_one_that_stays_flawed_is_dropped_with_its_reason_and_no_other_is_lost(answer):
    bank, dropped, _ = curating(answer)
    assert bank == [SOUND] and dropped == [(FLAWED, "it states 'paris', which belongs to one training task")]


def test_without_a_curator_the_value_is_blanked():
    bank, [dropped] = curated([], [FLAWED], QUIZ, None, bag_of_words, 10)
    assert [skill.content for skill in bank] == ["Say ...."] and "states 'paris'" in dropped.reason


def test_the_curator_sees_the_bank_and_a_merge_adds_up_the_evidence():
    old = Skill("Look", "w", "Look before you act.", support=3, sources=("c",))
    [skill], _, [request] = curating("<merge>2, 1</merge>", kept=[old], new=[SOUND])
    assert skill == replace(old, support=4, sources=("c", "b")) and "The bank:\n<data>\n1. Look" in last_said(request)


TEXTS = st.sampled_from(["Say Paris.", "Read first.", "first Read.", "Look twice.", "Ask.", "The wrapper blocks."])
SKILLS = st.lists(st.builds(Skill, st.just("t"), st.just("w"), TEXTS, st.sampled_from(["lesson", "workflow"])))


@given(SKILLS, SKILLS, st.integers(1, 5))
def test_no_skill_vanishes_without_a_reason(kept, new, limit):
    bank, dropped = curated(kept, new, QUIZ, None, bag_of_words, limit)
    accounted = {skill.fingerprint for skill in (*bank, *(each.skill for each in dropped))}
    assert len(bank) <= limit and accounted >= {skill.fingerprint for skill in (*kept, *new)}


def test_wins_with_one_routine_become_cases_of_their_decision_without_the_tasks_values():
    wins = [
        episode(
            f"t{n}",
            f"Settle {n}.",
            (f"look {n}", f"{n} is {fact}."),
            ("verify", "Fine."),
            (answer, "Closed."),
            listed=["voucher", "replace"],
        )
        for n, fact, answer in ((101, "late", "voucher"), (102, "torn", "replace"), (103, "late", "voucher"))
    ]
    bank, _ = curated([], [example_of([win]) for win in wins], flaws_of(*wins), None, bag_of_words, 10)
    assert [(skill.when, skill.content, skill.support) for skill in bank] == [
        ("Settle ....", 'If you see "... is late.", then do voucher', 2),
        ("Settle ....", 'If you see "... is torn.", then do replace', 1),
    ]


def selected(skills, seed, rollouts=80, source_tasks=()):
    env, config = planted.Doors(), RolloutConfig(Role("agent", "planted:agent"), 5, "")
    runner, tasks = InlineRunner(env), env.tasks()[:20]

    def agent_with(bank, task):
        agent = ArmAgent(config, Round(seed), "reshaped", {task.id: {row.skill_id: row.skill for row in bank}})
        return without_own_skills(agent, dict(source_tasks))

    tests = SkillTests(runner, agent_with, tasks)
    bank = bank_of({skill.title: skill for skill in skills}, bag_of_words)
    kept, _ = tests.select(bank, [], play_baseline(runner, agent_with([], tasks[0]), tasks, 2), rollouts)
    assert len(tests.played) <= rollouts
    return {row.skill_id for row in kept}, tests.played


def test_a_harmful_lesson_leaves_in_every_run_and_a_sound_one_stays_in_nearly_all():
    skills = [Skill(*each) for each in (planted.SOUND, planted.HARMFUL, *planted.PARAPHRASES)]
    banks = [selected(random.Random(seed).sample(skills, 6), seed)[0] for seed in range(20)]
    assert not any(planted.HARMFUL[0] in bank for bank in banks)
    assert sum(planted.SOUND[0] in bank for bank in banks) >= 18


def test_with_few_rollouts_the_best_form_is_kept_alone():
    skills = [Skill(*planted.HARMFUL), Skill(*planted.SOUND, kind="workflow")]
    assert selected(skills, 0, rollouts=24)[0] == {planted.SOUND[0]}


def test_a_skill_is_never_tested_on_the_only_task_that_it_came_from():
    _, played = selected([Skill(*planted.SOUND, sources=("e",))], 0, source_tasks={"e": "door-3"})
    assert {row.task_id for row in played} - {row.task_id for row in played if row.skill_ids} == {"door-3"}
