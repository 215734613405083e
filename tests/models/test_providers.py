"""Each provider with default settings, through the real clients, against a stand-in of its documented behaviour."""

import json
import os
from dataclasses import replace
from pathlib import Path

import provider_stand_ins as stand_ins
import pytest
from provider_stand_ins import KEY, Messages, Ollama, RefusedError, play_with, serving
from toys import Counting

import envrig
from envrig import Attachment, EnvrigError, Observation, Tool
from envrig.models.chat_completions import ChatCompletions
from envrig.models.endpoints import endpoint_of, key_for
from envrig.params import LlmParams, Params
from envrig.runner.journal import Journal

CHAT = "/v1/chat/completions"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "DEEPSEEK_")):
            monkeypatch.delenv(name)


@pytest.fixture
def openai(monkeypatch):
    with serving({CHAT: stand_ins.openai_chat, "/v1/responses": stand_ins.responses}) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server


@pytest.fixture
def anthropic(monkeypatch):
    with serving({"/v1/messages": Messages()}) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        yield server


class Wordy(Counting):
    def _observation(self, text):
        return Observation("Some more words. " * 40 + text, done=self.submitted)


class Endless(Counting):
    def _observation(self, text):
        return Observation("Some more words. " * 40)


class Pictured(Counting):
    def _observation(self, text):
        return replace(super()._observation(text), attachments=(Attachment("image/png", "iVBO" * 50_000),))


@pytest.mark.parametrize("model", ["gpt-5.6", "gpt-6-sol", "gpt-6.3-astra"])
def test_openai_reasons_and_calls_tools_under_a_presets_temperature(openai, model, capsys):
    episode, calls = play_with(model=model, sampling={"temperature": 0.5})
    assert episode.won and episode.steps[0].reasoning == "Count on."
    assert capsys.readouterr().err.count("takes no temperature") == 1
    last = openai.requests[-1].body
    assert last["tools"][0]["name"] == "do" and last["store"] is False
    assert "sealed0" in json.dumps(last) and "sealed1" in json.dumps(last)
    assert {call.reply.reasoning_tokens for call in calls} == {30}


def test_cache_writes_are_priced(openai):
    _, calls = play_with(model="gpt-6-sol", price={"input": 2, "cached": 0.2, "output": 10})
    assert calls[-1].cost == pytest.approx((100 * 2 + 600 * 0.2 + 300 * 2.5 + 50 * 10) / 1e6)
    listed = endpoint_of(LlmParams(model="gpt-6-sol")).price
    assert play_with(model="gpt-6-sol")[1][-1].cost == listed.of(1000, 600, 50, 300) > listed.of(1000, 600, 50)


@pytest.mark.slow
def test_claude_reads_a_long_episode_from_the_cache(anthropic):
    episode, calls = play_with(Endless(), max_steps=30, model="claude-sonnet-5-5", sampling={"temperature": 0.5})
    assert (episode.error, len(episode.steps), episode.steps[-1].reasoning) == (None, 30, "Count on.")
    assert json.dumps(anthropic.requests[-1].body).count('"signature"') == 29
    price = endpoint_of(LlmParams(model="claude-sonnet-5-5")).price
    uncached = sum(price.of(call.reply.prompt_tokens, 0, call.reply.completion_tokens) for call in calls)
    assert 0 < sum(call.cost for call in calls) < uncached / 4


def test_claude_reads_the_start_of_another_task_from_the_cache(anthropic):
    play_with(model="claude-sonnet-5-5")
    first = play_with(task="to-3", model="claude-sonnet-5-5")[1][1].reply
    assert first.cached_tokens > first.prompt_tokens / 2


def test_claude_plays_on_when_its_history_is_cut(anthropic):
    episode, _ = play_with(Endless(), max_steps=30, model="claude-sonnet-5-5", context_tokens=4000)
    assert (episode.error, len(episode.steps)) == (None, 30) and "no longer shown" in str(anthropic.requests[-1].body)


@pytest.mark.parametrize(
    ("path", "route", "model"),
    [
        ("/v1beta/openai", stand_ins.gemini, "gemini-3-flash-preview"),
        ("", stand_ins.deepseek, "deepseek-v4-flash"),
        ("/api/v1", stand_ins.openrouter, "maker/model"),
        ("/openai/v1", stand_ins.chat, "my-azure-deployment"),
        ("/v1", stand_ins.limited("This model's maximum context length is 2048 tokens."), "on-vllm"),
        ("/v1", stand_ins.limited("the request exceeds the available context size, try increasing it"), "on-llama.cpp"),
        ("/v1", stand_ins.litellm, "claude-sonnet-5"),
        ("/v1", stand_ins.chat, "gpt-5.6"),
    ],
)
def test_a_provider_of_chat_completions_needs_only_its_address(path, route, model):
    with serving({f"{path}/chat/completions": route}) as server:
        assert play_with(Wordy(), model=model, base_url=server.url + path)[0].won
        episode, _ = play_with(Endless(), max_steps=15, model=model, base_url=server.url + path)
    assert (episode.error, len(episode.steps)) == (None, 15)


def test_azure_serves_responses_too(monkeypatch):
    monkeypatch.setenv("AZURE_KEY", KEY)
    with serving({"/openai/v1/responses": stand_ins.responses}) as server:
        assert play_with(model="gpt-6-sol", base_url=f"{server.url}/openai/v1/", key_variable="AZURE_KEY")[0].won


def test_ollama_holds_a_model_without_tools_to_the_listed_actions():
    with serving(Ollama().routes) as server:
        episode, _ = play_with(model="small", base_url=f"{server.url}/v1")
    assert episode.won
    assert server.requests[-1].body["response_format"]["json_schema"]["schema"]["properties"]["action"]["enum"] == [
        "down",
        "submit",
        "up",
    ]


@pytest.mark.parametrize("says_so", [True, False])
def test_a_server_that_cuts_prompts_stops_the_run_until_it_is_mended(says_so):
    ollama, journal = Ollama(says_so=says_so), Journal(Path(":memory:"))
    with serving(ollama.routes) as server:
        settings = {"journal": journal, "max_steps": 40, "model": "small", "base_url": f"{server.url}/v1"}
        for _ in range(2):
            assert "OLLAMA_CONTEXT_LENGTH" in play_with(Endless(), **settings)[0].error
        ollama.context = 32_000
        episode, calls = play_with(Endless(), **settings)
    assert (episode.error, len(episode.steps)) == (None, 40)
    used = [call.reply.prompt_tokens for call in calls if call.job_id and call.reply.call_id in episode.calls]
    assert len(used) == 40 and sorted(used)[-1] > 4096 and len(set(used)) == 40


@pytest.mark.parametrize("says_so", [True, False])
def test_a_single_prompt_that_is_cut_is_not_answered(says_so):
    with serving(Ollama(says_so=says_so).routes) as server, pytest.raises(EnvrigError, match="cuts long prompts"):
        envrig.Model("small", base_url=f"{server.url}/v1").generate("Some more words. " * 2000)


@pytest.mark.parametrize(
    ("tokens", "text"), [(10, "Some more words. " * 400), (2000, "Words. " * 60), (1500, "=" * 9000)]
)
def test_a_constant_count_or_a_text_of_few_tokens_is_no_cut(tokens, text):
    env = Counting()
    env._observation = lambda _: Observation(text)
    with serving({CHAT: lambda *_: stand_ins.completion({"content": "<action>up</action>"}, tokens)}) as server:
        assert play_with(env, max_steps=8, model="m", base_url=f"{server.url}/v1")[0].error is None


def test_a_refusal_of_tools_does_not_hide_one_of_a_setting():
    with serving({CHAT: stand_ins.openai_chat}) as server:
        episode, _ = play_with(model="deployed", base_url=f"{server.url}/v1", sampling={"temperature": 0.5})
    assert "temperature" in episode.error and "agent.llm" in episode.error and len(server.requests) == 2


def test_images_reach_each_api_and_take_no_more_room_than_their_tokens(openai, anthropic):
    with serving({CHAT: stand_ins.chat}) as other:
        for server, settings in (
            (openai, {"model": "gpt-6-sol"}),
            (anthropic, {"model": "claude-sonnet-5"}),
            (other, {"model": "m", "base_url": f"{other.url}/v1"}),
        ):
            episode, calls = play_with(Pictured(), **settings)
            assert episode.won and json.dumps(server.requests[-1].body).count("iVBO" * 50_000) == 3
            assert all("iVBOiVBO" not in call.prompt for call in calls)


def test_a_model_that_takes_no_images_gets_the_text(capsys):
    def text_only(body, headers):
        stand_ins.require("image_url" not in str(body), "image input is not supported - provide the mmproj", 500)
        return stand_ins.chat(body, headers)

    with serving({CHAT: text_only}) as server:
        assert play_with(Pictured(), model="m", base_url=f"{server.url}/v1")[0].won
    assert "takes no images" in capsys.readouterr().err


@pytest.mark.parametrize(("model", "path"), [("claude-sonnet-5", "/v1/messages"), ("gpt-6-sol", "/v1/responses")])
@pytest.mark.parametrize(
    ("status", "message", "raised", "said"),
    [
        (400, "prompt is too long: 9 tokens > 8 maximum", envrig.PromptRejectedError, "too long"),
        (400, "Your credit balance is too low", EnvrigError, "out of credit"),
        (401, f"Wrong key {KEY}", EnvrigError, r"refused the key in HOUSE_KEY.*\[key\]"),
        (529, "Overloaded", envrig.ModelError, "1 tries.*Overloaded"),
        (200, "Overloaded", envrig.ModelError, "1 tries"),
    ],
)
def test_errors_of_the_other_apis_go_to_their_owner(monkeypatch, model, path, status, message, raised, said):
    def refusing(body, headers):
        raise RefusedError(status, message)

    monkeypatch.setenv("HOUSE_KEY", KEY)
    with serving({path: refusing}) as server, pytest.raises(raised, match=said):
        envrig.Model(model, base_url=f"{server.url}/v1", key_variable="HOUSE_KEY", retries=0).generate("Hello.")
    assert len(server.requests) == 1


def test_a_programs_options_are_translated(openai, anthropic):
    schema = {"name": "a", "schema": {"type": "object", "properties": {"b": {"type": "string"}}}}
    options = {
        "max_tokens": 77,
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": schema},
    }
    assert envrig.Model("gpt-6-sol").generate("Hello.", **options).text == "Ready."
    sent = openai.requests[-1].body
    assert (sent["max_output_tokens"], sent["reasoning"]["effort"], sent["text"]["format"]["name"]) == (77, "low", "a")
    envrig.Model("claude-sonnet-5").generate("Hello.", stop="END", thinking={"type": "adaptive"})
    sent = anthropic.requests[-1].body
    assert (sent["stop_sequences"], sent["thinking"]) == (["END"], {"type": "adaptive"})


@pytest.mark.parametrize("model", ["claude-sonnet-5", "gpt-6-sol"])
def test_another_server_gets_no_providers_key_on_any_api(monkeypatch, model):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(name, f"private-{name}")
    with serving({CHAT: stand_ins.chat}) as server:
        envrig.Model(model, base_url=f"{server.url}/v1").generate("Hello.")
    assert len(server.requests) == 2 and all("private" not in str(each.headers) for each in server.requests)


@pytest.mark.parametrize(
    ("model", "host", "variable"),
    [
        ("gpt-6-sol", "api.openai.com", "OPENAI_API_KEY"),
        ("claude-sonnet-5", "api.anthropic.com", "ANTHROPIC_API_KEY"),
        ("gemini-3-flash-preview", "generativelanguage.googleapis.com", "GEMINI_API_KEY"),
        ("deepseek-v4-flash", "api.deepseek.com", "DEEPSEEK_API_KEY"),
    ],
)
def test_a_well_known_name_gives_the_address_the_key_and_the_price(monkeypatch, model, host, variable):
    """Nothing is sent here."""
    llm = LlmParams(model=model)
    with pytest.raises(EnvrigError, match=f"no key for {host}: set {variable}"):
        key_for(llm)
    monkeypatch.setenv(variable, KEY)
    assert (key_for(llm), llm.address.split("/")[2]) == (KEY, host) and endpoint_of(llm).price.of(1000, 0, 0) > 0
    monkeypatch.setenv("OPENAI_BASE_URL", own := "http://127.0.0.1:1/v1")
    assert llm.address == own and key_for(llm) == (KEY if variable == "OPENAI_API_KEY" else "")


def test_an_open_model_on_your_own_server_has_no_list_price():
    assert endpoint_of(LlmParams(model="deepseek-v4-flash", base_url="http://127.0.0.1:1/v1")).price is None


def test_openrouter_is_asked_to_cache_claude(monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    monkeypatch.setattr(ChatCompletions, "_post", lambda self, client, body: json.dumps(body).encode())
    client = ChatCompletions(LlmParams(model="anthropic/claude-sonnet-5", base_url="https://openrouter.ai/api/v1"))
    assert json.loads(client.send({"messages": []}))["cache_control"] == {"type": "ephemeral"}


def test_a_key_does_not_follow_a_models_name_to_another_provider(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "DEEPSEEK_API_KEY", "TEAM_KEY", "TEAM_ANTHROPIC_KEY"):
        monkeypatch.setenv(name, name)
    shared = {"model": "claude-sonnet-5", "key_variable": "TEAM_ANTHROPIC_KEY"}
    params = Params.checked(
        {"env": {"bridge": "toy24"}, "llm": shared, "user": {"llm": {"model": "deepseek-chat"}}}, ""
    )
    assert [key_for(params.llm_for(role)) for role in ("agent", "user")] == ["TEAM_ANTHROPIC_KEY", "DEEPSEEK_API_KEY"]
    for left_over in ("ANTHROPIC_API_KEY", "TEAM_KEY"):
        with pytest.raises(EnvrigError, match="another provider's key"):
            key_for(LlmParams(model="deepseek-chat", key_variable=left_over))


def test_claude_keeps_its_history_when_its_tools_change(anthropic):
    class Growing(Counting):
        def tools(self):
            return [*super().tools(), *[Tool("wave", "Wave.", {"type": "object"})] * (len(anthropic.requests) > 1)]

    assert play_with(Growing(), model="claude-sonnet-5")[0].won
    assert len(anthropic.requests[-1].body["messages"]) == 5


def test_a_mistyped_model_is_named_and_no_other_api_is_tried():
    def lacking(body, headers):
        raise RefusedError(404, f"model: {body['model']}")

    with serving({"/v1/messages": lacking}) as server, pytest.raises(EnvrigError, match="model: claude-sonet"):
        envrig.Model("claude-sonet", base_url=server.url).generate("Hello.")
    assert len(server.requests) == 1


def test_an_outage_during_a_check_does_not_take_images_away():
    outages = [RefusedError(503, "the vision model is loading")]

    def loading(body, headers):
        if "image_url" in str(body) and outages:
            raise outages.pop()
        return stand_ins.chat(body, headers)

    with serving({CHAT: loading}) as server:
        assert play_with(Pictured(), model="m", base_url=f"{server.url}/v1")[0].won
    assert "image_url" in str(server.requests[-1].body)


def test_a_routers_backends_may_count_differently():
    def routing(body, headers):
        answer, turn = stand_ins.chat(body, headers), len(body["messages"]) // 2 % 2
        answer["usage"]["prompt_tokens"] += 400 * turn
        return answer | {"provider": "AB"[turn]}

    with serving({CHAT: routing}) as server:
        assert play_with(Endless(), max_steps=20, model="m", base_url=f"{server.url}/v1")[0].error is None
