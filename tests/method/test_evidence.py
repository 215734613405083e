"""What the designer and the miner are shown, and which skills an agent gets."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import last_said, model, role_model
from toys import Counting, InlineRunner, Scripted, bag_of_words
from validation import validated

import envrig
from envrig import Brief, Contract, Observation, Skill, Stage, Task, Tool, Verdict, play, wrap
from envrig.agents.llm import LlmAgent
from envrig.method.designer.llm import LlmDesigner
from envrig.method.generate import ProposeJob
from envrig.method.miner.llm import LlmMiner
from envrig.method.retrieval import ConversationBank, bank_of, skills_by_task
from envrig.method.roles import Role
from envrig.method.rollouts import Rollout, RolloutConfig
from envrig.method.rows import Round
from envrig.method.transcripts import as_played
from envrig.params import RetrievalParams
from envrig.utils.sizes import clip, fitted


class Graded(Counting):
    instructions = "Never count down."

    def tools(self):
        return [*super().tools(), *(Tool(f"tool_{n}", "Does much. " * 40, {}) for n in range(16))]

    def state(self):
        """`count` is how far the agent has got."""
        return super().state()

    def verdict(self):
        won = super().verdict().success
        return Verdict(won, self.count / self.target, details={"key": "hidden"}, feedback="" if won else "Not 4711.")


def thinker(env, skills):
    env.step_all(["up"], reasoning="One will do.")
    env.step("submit")


def proposal_prompt(context_tokens):
    env = Graded()
    brief = Brief(env.task("to-4"), "easier", [replace(play(thinker, env, "to-4"), id="a")] * 2, None)
    with model("<skip/>") as (ask, requests):
        designer = Role("designer", "llm", role_model("designer", context_tokens=context_tokens).config)
        InlineRunner(env, ask).run([ProposeJob(designer, Round(0), None, brief)])
    return "\n".join(message["content"] for message in requests[0]["messages"])


def test_the_designer_sees_all_the_evidence_while_it_fits():
    prompt = proposal_prompt(32_000)
    wanted = "Never count down.", "One will do.", "`count` is how far", "2 of 2: ", "score: 0.25", "said: Not 4711."
    assert [each for each in wanted if each not in prompt] == []
    assert prompt.count("Does much.") == 16 * 40 and "left out]" not in prompt and "hidden" not in prompt


def test_what_overflows_is_cut_with_a_notice_and_no_tool_vanishes():
    prompt = proposal_prompt(5000)
    assert len(prompt) <= 5000 * 9 // 4 + 1 and "characters left out]" in prompt
    assert all(f"tool_{n}:" in prompt for n in range(16)) and "Not 4711." in prompt


def test_one_long_answer_gets_the_room_that_short_steps_leave():
    episode = play(Scripted(*["up"] * 30), Counting(), "to-1")
    long = replace(episode.steps[3], env_observation=Observation("x" * 9000))
    episode = replace(episode, steps=(*episode.steps[:3], long, *episode.steps[4:]))
    assert "x" * 9000 in as_played(episode, 10_000)
    assert 4900 < len(shorter := as_played(episode, 5000)) <= 5000 and shorter.count("left out]") == 1


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=6), st.integers(1000, 9000))
def test_a_fitted_text_fits_and_is_cut_only_if_it_must_be(sizes, limit):
    text = fitted(lambda cap: "".join(clip("x" * size, cap) for size in sizes), limit)
    assert len(text) <= limit and ("left out" in text) == (sum(sizes) > limit)


def test_the_miner_compares_a_wrapped_win_with_an_unwrapped_loss_and_is_told_what_was_forced():
    env = Graded()
    layers = (
        Stage(actions=["up"]),
        Contract(use="fail_once", args={"pattern": "submit"}),
        Contract(use="hide", args={"pattern": "down"}),
    )
    win = replace(play(Scripted("submit", "up", "submit"), wrap(env, *layers), "to-2"), weakness="stops early", id="w")
    wrapped_loss = replace(play(Scripted(*["up"] * 9), wrap(env, *layers), "to-2"), id="x")
    loss = replace(play(thinker, env, "to-2"), id="l")
    with model("<nothing/>") as (_, requests):
        LlmMiner(role_model("miner")).study(env.task("to-2"), [wrapped_loss, win, loss], None, None)
    won, lost = last_said(requests[0]).split("An episode that lost")
    wanted = "tool_15", "0. (given) up", "1. (not offered: down) (refused) submit", "stops early"
    assert [each for each in wanted if each not in won] == []
    assert "(thinks: One will do.) up" in lost and "Not 4711." in lost and "(given)" not in lost


def test_a_diagnosis_sees_the_tools_and_the_feedback():
    with model("<label>a</label><why>b</why>") as (_, requests):
        LlmDesigner(role_model("designer")).diagnose(play(thinker, Graded(), "to-4"), [], None)
    assert "tool_15" in last_said(requests[0]) and "Not 4711." in last_said(requests[0])


def test_a_wrapper_that_passes_on_the_graders_words_cheats():
    telling = """def filter_observation(observation, state, memory):
    return {"text": observation["text"] + " Think of 4711."}"""
    row, _ = validated(Graded(), "to-7", [Contract(code=telling)])
    assert row.ruling == "cheating" and "grader" in row.reason


def test_feedback_must_be_text():
    with pytest.raises(TypeError, match="feedback must be text"):
        Verdict.of(False, feedback=["a"])


TOPICS = "refund of a payment", "change of the address", "exchange of delivered items", "lost password"
BANK = {topic: Skill(topic.title(), f"the customer asks about a {topic}", "Check it first.") for topic in TOPICS}


@pytest.mark.parametrize(("tokens", "count"), [(4000, 4), (20, 1)])
def test_a_bank_that_fits_is_given_whole_with_the_nearest_first(tokens, count):
    params = RetrievalParams(top_k=1, whole_bank_tokens=tokens)
    [given] = skills_by_task(bank_of(BANK, bag_of_words), [Task("t", "lost password")], bag_of_words, params).values()
    assert len(given) == count and next(iter(given)) == "lost password"


class Caller(envrig.ToolEnvironment):
    has_user = True

    def tasks(self):
        return [Task("call", "Help the customer.")]

    def start(self, task, seed):
        return "I forgot my password."

    @envrig.tool
    def say(self, text: str) -> str:
        """Speak."""
        return "I also want to exchange some items that were delivered, so please exchange those delivered items."

    def verdict(self):
        return Verdict.of(True)


def test_a_larger_bank_is_retrieved_by_what_the_user_says_as_they_say_it():
    with model("Anything else?") as (ask, requests):
        config = RolloutConfig(Role("agent", "llm", role_model("agent").config), 2, "")
        job = Rollout(config, "evaluate", Round(0), Caller().task("call"), bank=ConversationBank(BANK, 1))
        [row] = InlineRunner(Caller(), ask).run([job])
    first, second = (request["messages"] for request in requests)
    assert "Lost Password" in first[1]["content"] and "Exchange" not in str(first)
    assert second[:2] == first and "Exchange Of Delivered Items" in second[-1]["content"]
    assert row.skill_ids == job.from_json(job.to_json(row)).skill_ids == [TOPICS[3], TOPICS[2]]


def test_the_model_agent_lists_a_bank_in_one_order_so_that_providers_can_cache_it():
    def opening(skills):
        with model({"content": "<action>submit</action>"}) as (_, requests):
            play(LlmAgent(role_model("agent")), Counting(), "to-1", skills=skills)
        return requests[0]["messages"]

    assert opening(list(BANK.values())) == opening(list(BANK.values())[::-1])
