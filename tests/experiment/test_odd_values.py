"""Odd but ordinary values neither stop a run nor change in silence."""

import os

from scripted import calling, model, role_model
from toys import Counting

import envrig
from envrig import Contract, Observation, Tool
from envrig.agents.llm import LlmAgent
from envrig.experiment.setup import Setup
from envrig.params import Params

NAME = os.fsdecode(b"caf\xe9.txt")


class Limited(Counting):
    def __init__(self, timeout=1, max_steps=1, eval_tasks=1):
        self.given = timeout, max_steps, eval_tasks


class Listing(Counting):
    def _observation(self, text):
        return Observation(f"{text} {NAME}", data={"file": NAME}, done=self.submitted)


class Unlocking(Counting):
    def tools(self):
        return super().tools() + [Tool("pay", "Pay.", {"type": "object"})] * bool(self.received)


def test_a_file_name_that_is_no_utf8_reaches_the_agent_and_is_stored_spelt_out(small):
    small.door(wanted=ascii(NAME), opening=ascii(NAME))
    small.speaker("env.observation.text")
    [episode] = small.play()
    assert episode.won and episode.opening.observation.text == r"caf\udce9.txt"
    assert small.play() == [episode]


def test_such_a_name_passes_a_contract_and_reaches_a_model():
    passing = Contract(code="def filter_observation(observation, state, memory):\n    return observation")
    with model(calling("do", text="submit")) as (ask, requests):
        episode = envrig.play(LlmAgent(role_model("agent")), envrig.wrap(Listing(), passing), "to-1", ask=ask)
    assert (episode.error, episode.opening.changed_by) == (None, ())
    assert r"caf\udce9.txt" in requests[0]["messages"][1]["content"]


def test_data_that_is_too_deep_to_read_back_is_one_error_that_says_so(small):
    small.door(opening='envrig.Observation("Deep.", data=json.loads(\'{"a":\' * 210 + "1" + "}" * 210))')
    for _ in range(2):
        assert "nested more than 100 deep" in small.play()[0].error


def test_a_constructor_gets_the_keys_that_it_shares_with_envrig_where_they_are_set():
    env = {"bridge": "test_odd_values:Limited", "timeout": 77, "max_steps": 7}
    assert Setup(Params.checked({"env": env}, "")).make_env().given == (77, 7, 1)


def test_the_model_keeps_its_history_when_a_tool_appears():
    with model("<action>up</action>", '<action>do(text="submit")</action>', honours_tools=False) as (ask, requests):
        envrig.play(LlmAgent(role_model("agent")), Unlocking(), "to-1", ask=ask)
    first, second = (request["messages"] for request in requests)
    assert second[1] == first[1] and len(second) == 4
    assert "pay" in second[0]["content"] and "pay" not in first[0]["content"]
