"""`envrig.Model`, alone and in an experiment, against a server on loopback."""

import asyncio
import json
import random
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage
from toys import Counting

import envrig
from envrig.experiment import layout
from envrig.experiment.commands.check import check_bridge
from envrig.experiment.forecast import forecast
from envrig.runner.journal import Journal
from envrig.runner.requests import StoredRequest, load_request
from envrig.testing import Response, ScriptedEndpoint

PRICE = {"input": 1000, "output": 1000}
ASKING = """
import envrig

class Policy:
    def __init__(self, model: envrig.Model):
        self.model = model

    def act(self, session):
        {first}
        return envrig.Action("say", {{"word": self.model.generate(session.goal).text}})
"""
JUDGED = """
import envrig
from door import Door

class Judged(Door):
    def __init__(self, judge: envrig.Model):
        self.judge = judge

    def verdict(self):
        return envrig.Verdict.of(self.judge.generate(f"Does {self.said} open it?").text == "open")
"""


@pytest.fixture
def server():
    with ScriptedEndpoint(lambda body: "<think>hm</think>open") as endpoint:
        yield endpoint


def asking(small, server, first="pass", **sections):
    small.write("asking.py", ASKING.format(first=first))
    llm = {"model": "m", "base_url": server.url, "price": PRICE, "retries": 0}
    return {"agent": {"kind": "asking:Policy"}, "llm": llm} | sections


def journaled():
    with closing(Journal(layout.journal_path())) as journal:
        calls = [journal.get_call(*key) for key in journal.call_keys()]
        return [(call, load_request(journal, call.request)) for call in calls]


def test_a_program_with_a_journal_pays_once_and_each_repeat_within_it_is_a_new_sample(server, tmp_path):
    for _ in range(2):
        model = envrig.Model("m", base_url=server.url, price=PRICE, journal=tmp_path / "calls.sqlite")
        replies = [model.generate("Hello.") for _ in range(3)]
        assert [reply.text for reply in replies] == ["open"] * 3
        assert model.spent.usd == pytest.approx(sum(reply.tokens for reply in replies) / 1000)
    assert len({request["seed"] for request in server.requests}) == len(server.requests) == 3


def test_its_budget_stops_it(server):
    model = envrig.Model("m", base_url=server.url, budget={"tokens": 1})
    model.generate("Hello.")
    with pytest.raises(envrig.EnvrigError, match="used up"):
        model.generate("Hello.")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": 1}, "sampling.temperature"),
        ({"api_key": "sk-0123456789abcdef"}, "key_variable"),
        ({"budget": {"usd": 1}}, "needs a price"),
        ({"budget": {"dollars": 1}}, "unknown param 'dollars'"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(envrig.EnvrigError, match=message) as refusal:
        envrig.Model("m", **settings)
    assert "0123456789" not in str(refusal.value)


def test_a_prompt_that_is_too_long_raises_and_the_caller_may_go_on():
    too_long = Response(400, {"error": {"message": "maximum context length"}})
    with ScriptedEndpoint(lambda body: too_long if len(body["messages"][0]["content"]) > 9 else "submit") as server:
        model = envrig.Model("m", base_url=server.url)

        def agent(env, skills):
            with pytest.raises(envrig.PromptRejectedError):
                model.generate("long " * 9)
            env.step(model.generate("short").text)

        assert envrig.play(agent, Counting(), "to-1").outcome == "failure"


def test_an_outage_that_the_agent_hides_is_an_error_and_no_loss():
    with ScriptedEndpoint(lambda body: Response(400, "no")) as server:
        model = envrig.Model("m", base_url=server.url)

        def agent(env, skills):
            try:
                model.generate("Hello.")
            except Exception:
                env.step("submit")

        assert "rejected a request" in envrig.play(agent, Counting(), "to-1").error


def test_a_slow_server_takes_none_of_the_agents_time_but_endless_calls_end_it():
    with ScriptedEndpoint(lambda body: time.sleep(1.5 * (body["messages"][0]["content"] == "slow")) or "up") as server:
        model = envrig.Model("m", base_url=server.url)

        def patient(env, skills):
            env.step_all([model.generate("slow").text, "submit"])

        def endless(env, skills):
            while True:
                model.generate("again")

        assert envrig.play(patient, Counting(), "to-1", max_seconds=1).outcome == "success"
        episode = envrig.play(endless, Counting(), "to-1", max_steps=1)
    assert (episode.outcome, episode.ending, len(episode.calls)) == ("failure", "time", 50)


def test_an_async_agent_plays_inside_a_running_event_loop_and_its_calls_count(server):
    model = envrig.Model("m", base_url=server.url)

    async def agent(env, skills):
        await asyncio.gather(*(model.generate_async(f"Question {n}") for n in range(3)))
        env.step_all(["up", "submit"])

    async def notebook():
        return [envrig.play(agent, Counting(), "to-1") for _ in range(2)]

    first, again = asyncio.run(notebook())
    assert (first.outcome, len(first.calls)) == ("success", 3)
    assert first.tokens == model.spent.tokens and again.calls == first.calls


@given(st.lists(st.lists(st.text("ab", max_size=2), min_size=1, max_size=5), min_size=1, max_size=6))
def test_requests_come_back_whole_and_each_shared_start_is_stored_once(tmp_path_factory, conversations):
    bodies = [{"model": "m", "messages": [{"content": text} for text in each], "seed": 1} for each in conversations]
    with closing(Journal(tmp_path_factory.mktemp("requests") / "journal")) as journal:
        stored = StoredRequest()
        for body in bodies:
            journal.put_all((stored := stored.followed_by(body)).entries)
            assert load_request(journal, stored.reference) == body
        starts = {tuple(each[:end]) for each in conversations for end in range(len(each) + 1)}
        assert len(journal.keys()) == len(starts)


def test_an_own_agent_takes_one_in_a_line_and_is_recorded_priced_and_replayed(small, server):
    [episode] = small.play(**asking(small, server))
    [(call, request)] = journaled()
    assert (episode.outcome, episode.tokens, call.role) == ("success", call.reply.tokens, "agent")
    assert call.cost == pytest.approx(episode.tokens / 1000) and [request] == server.requests
    [edited] = small.play(**asking(small, server, first="'an edit that leaves the request alone'"))
    assert edited.calls == episode.calls and len(server.requests) == 1


def test_an_own_agent_has_the_budget_and_the_estimate(small, server):
    sections = asking(small, server, budget={"usd": 0.03})
    stages = forecast(small.setup(**sections)).stages
    assert stages.filter(stage="baseline")["usd"].min() > 0 and not server.requests
    with pytest.raises(envrig.EnvrigError, match="used up"):
        small.play(rollouts=20, **sections)
    assert len(server.requests) == 2


def test_a_secret_in_a_request_is_not_recorded(small, server, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "s3cr3t-0123456789")
    small.play(**asking(small, server, "import os; self.model.generate([{'content': os.environ['SHOP_API_KEY']}])"))
    assert secret in json.dumps(server.requests) and not small.holding(secret)


def test_a_model_that_is_built_inside_an_experiment_cannot_spend(small, server):
    first = f"envrig.Model('m', base_url='{server.url}').generate('Hello.')"
    [episode] = small.play(**asking(small, server, first))
    assert "outside the experiment's budget" in episode.error and not server.requests


def test_a_bridge_calls_its_own_model_at_its_own_price(small, server):
    small.write("judged.py", JUDGED)
    judge = {"llm": {"model": "judge", "price": {"input": 0, "output": 0}}}
    sections = asking(small, server, env={"bridge": "judged:Judged"}, judge=judge)
    [episode] = small.play(**sections)
    assert episode.outcome == "success" and len(episode.calls) == 2
    paid = {call.role: (request["model"], call.cost > 0) for call, request in journaled()}
    assert paid == {"agent": ("m", True), "judge": ("judge", False)}
    judge["llm"]["model"] = "another"
    small.play(**sections)
    assert [request["model"] for request in server.requests] == ["m", "judge", "another"]


@pytest.mark.slow
def test_a_bridge_that_waits_for_its_model_does_not_hang(small):
    small.write("judged.py", JUDGED)
    with ScriptedEndpoint(lambda body: "open", latency=2) as server:
        llm = {"model": "m", "base_url": server.url}
        [episode] = small.play(env={"bridge": "judged:Judged", "timeout": 1}, llm=llm)
    assert episode.outcome == "success"


@pytest.mark.slow
def test_a_bridge_calls_its_model_from_its_own_threads_and_loops(small):
    votes = """
        import asyncio, concurrent.futures, envrig
        from door import Door

        class Voting(Door):
            def __init__(self, judge: envrig.Model):
                self.judge = judge

            def verdict(self):
                with concurrent.futures.ThreadPoolExecutor() as pool:
                    replies = [*pool.map(self.judge.generate, "aa"), asyncio.run(self.judge.generate_async("b"))]
                return envrig.Verdict.of(all(reply.text == "open" for reply in replies))
    """
    small.write("voting.py", votes)
    with ScriptedEndpoint(lambda body: "open", latency=1.5) as server:
        llm = {"model": "m", "base_url": server.url}
        [episode] = small.play(env={"bridge": "voting:Voting", "timeout": 1}, llm=llm)
    assert (episode.outcome, len(set(episode.calls))) == ("success", 3)


@pytest.mark.timeout(60)
def test_a_budget_stops_a_bridge_that_holds_the_lock_while_other_episodes_wait(small, server):
    small.write("judged.py", JUDGED)
    agent = {"kind": "speaker:play", "concurrency": 4}
    with pytest.raises(envrig.EnvrigError, match="used up"):
        small.play(8, **asking(small, server, env={"bridge": "judged:Judged"}, agent=agent, budget={"tokens": 1}))
    assert len(server.requests) == 1


def test_the_checks_of_a_bridge_spend_within_the_folders_budget(small, server):
    small.write("judged.py", JUDGED)
    params = small.setup(**asking(small, server, env={"bridge": "judged:Judged"}, budget={"tokens": 1})).params
    with pytest.raises(envrig.EnvrigError, match="--spend"):
        check_bridge(params)
    for _ in range(2):
        with pytest.raises(envrig.EnvrigError, match="used up"):
            check_bridge(params, spend=True)
    assert len(server.requests) == len(journaled()) == 1


def test_the_order_in_which_threads_call_changes_no_request(server, tmp_path):
    for order in ("abc", "cab"):
        model = envrig.Model("m", base_url=server.url, journal=tmp_path / "calls.sqlite")
        assert [model.generate(text).text for text in order] == ["open"] * 3
    assert len(server.requests) == 3


def test_an_sdks_message_is_recorded_and_what_json_cannot_hold_is_not_sent(server):
    model = envrig.Model("m", base_url=server.url)
    with pytest.raises(envrig.EnvrigError, match="JSON"):
        model.generate([{"role": "user", "content": object()}])
    reply = model.generate([ChatCompletionMessage(role="assistant", content="Hello.")])
    assert [each["messages"] for each in server.requests] == [[{"role": "assistant", "content": "Hello."}]]
    assert model.spent.tokens == reply.tokens > 0


def test_an_image_does_not_pass_for_a_prompt_that_was_cut():
    answer = {"choices": [{"message": {"content": "A cat."}}], "usage": {"prompt_tokens": 300}}
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{random.randbytes(30_000).hex()}"}}
    with ScriptedEndpoint(lambda body: Response(200, answer)) as server:
        assert envrig.Model("m", base_url=server.url).generate([{"role": "user", "content": [image]}]).text == "A cat."


def test_a_call_that_fails_after_the_end_leaves_the_verdict():
    with ScriptedEndpoint(lambda body: Response(500)) as server:
        model = envrig.Model("m", base_url=server.url, retries=0)
        with pytest.raises(envrig.ModelError):
            model.generate("Hello.")

        def agent(env, skills):
            env.step_all(["up", "submit"])
            model.generate("Sum it up.")

        episode = envrig.play(agent, Counting(), "to-1")
    assert episode.outcome == "success" and "no usable reply" in episode.late_error


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"agent": {"kind": "bare:Policy"}}, "Policy is missing .*'model'.*`model: envrig.Model`"),
        ({"agent": {"kind": "bare:play"}}, "annotation envrig.Model"),
        ({"agent": {"kind": "__main__:Policy"}}, "%%writefile"),
        ({"extra_arms": [{"name": "big", "agent": {"llm": {"model": "l"}}}]}, "big sets llm.*Add kind: llm"),
    ],
)
def test_a_model_that_would_not_arrive_is_refused_before_the_run(small, sections, message):
    small.write(
        "bare.py", "class Policy:\n def __init__(self, model): ...\n act = None\ndef play(env, skills, model): ..."
    )
    with pytest.raises(envrig.EnvrigError, match=message):
        small.setup(**sections).select_tasks()
