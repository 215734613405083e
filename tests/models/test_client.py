"""The real OpenAI client, against a server on loopback."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from envrig import EnvrigError
from envrig.core.calls import Request
from envrig.models.checks import TOOLS
from envrig.models.client import Client, Clients
from envrig.params import LlmParams
from envrig.testing import FAULTS, Response, ScriptedEndpoint
from envrig.utils.errors import ModelError

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("HOUSE_KEY", KEY)
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


def request(text="hello", check=False):
    asked = TOOLS if check else {"messages": [{"role": "user", "content": text}]}
    return Request("agent", {"model": "m"} | asked, check=check)


def in_turn(*answers):
    remaining = list(answers)
    return ScriptedEndpoint(lambda body: remaining.pop(0))


def complete(endpoint, asked=None, **params):
    return Client(LlmParams(base_url=endpoint.url, key_variable="HOUSE_KEY", **params)).complete(asked or request())


def error(status, message, **more):
    return Response(status, {"error": {"message": message, **more}})


def completion(message, finish_reason="stop", **usage):
    return Response(200, {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage or None})


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.status} {fault.body!s:.20}")
def test_a_transient_error_is_retried(fault):
    with in_turn(fault, "fine") as endpoint:
        assert complete(endpoint).message["content"] == "fine"


def test_a_time_out_is_retried():
    delays = [3, 0]
    with ScriptedEndpoint(lambda body: time.sleep(delays.pop(0)) or f"{len(delays)} left") as endpoint:
        assert complete(endpoint, timeout=1).message["content"] == "0 left"
        assert len(endpoint.requests) == 2


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": (waited := []).append}))
    return waited


@pytest.mark.parametrize(
    ("headers", "body"),
    [({"Retry-After": "7"}, "Slow"), ({"retry-after-ms": "7000"}, "Slow"), ({}, 'Slow {"retryDelay": "7s"}')],
)
def test_retry_after_is_obeyed_and_retries_happen_in_one_place(waits, headers, body):
    with ScriptedEndpoint(lambda _: Response(503, body, headers)) as endpoint:
        with pytest.raises(ModelError, match=r"in 3 tries.*503: Slow") as failure:
            complete(endpoint, retries=2)
        assert (len(endpoint.requests), list(map(int, waits)), failure.value.retryable) == (3, [7, 7], True)


def test_a_short_retry_after_cannot_use_up_the_tries_within_a_limit_per_minute(waits):
    with ScriptedEndpoint(
        lambda _: Response(429, "", {"Retry-After": "1"}) if sum(waits) < 200 else "fine"
    ) as endpoint:
        assert complete(endpoint).text == "fine"
    with ScriptedEndpoint(lambda _: Response(429)) as endpoint, pytest.raises(ModelError):
        complete(endpoint)


def test_a_slow_call_is_sent_three_times_and_the_message_names_the_settings(waits):
    with ScriptedEndpoint(latency=1) as endpoint, pytest.raises(ModelError, match=r"3 tries.*timeout.*concurrency"):
        complete(endpoint, timeout=0.2)


def test_fewer_calls_are_sent_at_once_to_a_server_that_takes_two(waits):
    slots, refused = threading.Semaphore(2), []

    def script(body):
        if not slots.acquire(blocking=False):
            return refused.append(body) or Response(429)
        time.sleep(0.02)
        slots.release()
        return "fine"

    with ScriptedEndpoint(script) as endpoint, ThreadPoolExecutor(16) as pool:
        client = Client(LlmParams(base_url=endpoint.url, retries=100))
        assert {reply.text for reply in pool.map(client.complete, [request()] * 100)} == {"fine"}
    assert len(refused) < 100  # without the limit, each waiting thread is refused again and again


@pytest.mark.parametrize(
    ("response", "rejection"),
    [
        (error(403, "This model requires moderation. Your input was flagged."), "filtered"),
        (error(400, "Declined.", code="cyber_policy"), "filtered"),
        (completion({"content": None}, "content_filter"), "filtered"),
        (error(200, "This endpoint's maximum context length is 9.", code=400), "too_long"),
        (error(400, "Input is too long for requested model."), "too_long"),
        (error(400, "input length and `max_tokens` exceed context limit"), "too_long"),
        (error(422, "`inputs` tokens + `max_new_tokens` must be <= 4096"), "too_long"),
        (error(429, "Request too large for this model"), "too_long"),
    ],
)
def test_an_error_is_known_by_its_words_whatever_its_status(response, rejection):
    with in_turn(response) as endpoint:
        assert complete(endpoint).rejection == rejection


def test_a_404_for_tools_means_the_text_format():
    with in_turn(error(404, "No endpoints found that support tool use.")) as endpoint:
        assert complete(endpoint, request(check=True)).rejection == "no_tools"


@pytest.mark.parametrize(
    ("response", "check", "message"),
    [
        (error(401, "No."), False, "refused the key in HOUSE_KEY"),
        (Response(400, [{"error": {"message": "Please pass a valid API key"}}]), False, "refused the key"),
        (error(404, "The model does not exist"), False, "does not serve 'm'.*does not exist"),
        (error(400, "Unknown model"), True, "does not serve 'm'"),
        (error(400, "Unsupported value: 'temperature'"), True, "temperature.*sampling.*under agent.llm"),
        (error(429, "Check your plan", code="insufficient_quota"), False, "out of credit"),
        (error(402, "Pay up"), False, "out of credit"),
        (error(200, "Pay up", code=402), False, "out of credit"),
        (error(422, "Budget has been exceeded!"), False, "out of credit"),
        (error(429, "Over", code="project_spend_limit_exceeded"), False, "out of credit"),
        (error(429, "Over", details=[{"quotaId": "GenerateRequestsPerDayPerProject"}]), False, "out of credit"),
    ],
)
def test_what_no_retry_can_fix_stops_the_run_at_once(response, check, message):
    with in_turn(response) as endpoint, pytest.raises(EnvrigError, match=message) as failure:
        complete(endpoint, request(check=check))
    assert not isinstance(failure.value, ModelError)
    assert len(endpoint.requests) == 1


def test_a_400_is_not_retried_and_shows_its_text_from_inside_a_list():
    response = Response(400, [{"error": {"message": "Missing a thought_signature"}}])
    with in_turn(response) as endpoint, pytest.raises(ModelError, match=r"\(HTTP 400: Missing a thought_signature\)"):
        complete(endpoint)
    assert len(endpoint.requests) == 1


def test_rejections_that_a_role_can_adapt_to_come_back_as_replies():
    with in_turn(error(400, "maximum context length is 9"), error(400, "m does not support tools")) as endpoint:
        assert complete(endpoint).rejection == "too_long"
        assert complete(endpoint, request(check=True)).rejection == "no_tools"


def test_an_echoed_key_reaches_no_error_and_no_reply():
    with ScriptedEndpoint(key="another") as endpoint, pytest.raises(EnvrigError, match=r"Incorrect key: \[key\]"):
        complete(endpoint)
    with in_turn(f"Your key is {KEY}") as endpoint:
        assert complete(endpoint).message["content"] == "Your key is [key]"


def test_each_role_has_its_own_endpoint_and_key(monkeypatch):
    monkeypatch.setenv("MINER_KEY", "the-miners-key\n")
    with (
        ScriptedEndpoint(lambda b: "one", key=KEY) as one,
        ScriptedEndpoint(lambda b: "two", key="the-miners-key") as two,
    ):
        models = Clients(
            {
                "agent": LlmParams(base_url=one.url, key_variable="HOUSE_KEY"),
                "miner": LlmParams(base_url=two.url, key_variable="MINER_KEY"),
            }
        )
        assert [models(Request(role, request().body)).message["content"] for role in ("agent", "miner")] == [
            "one",
            "two",
        ]


def test_a_missing_key_is_named_before_anything_is_sent(monkeypatch):
    monkeypatch.delenv("HOUSE_KEY")
    with pytest.raises(EnvrigError, match="set OPENAI_API_KEY"):
        Client(LlmParams())


def test_cached_and_reasoning_tokens_are_counted():
    details = {"prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens_details": {"reasoning_tokens": 5}}
    plain = completion({"content": "a"}, prompt_tokens=100, completion_tokens=9, total_tokens=109, **details)
    thinking_in_total = completion({"content": "a"}, prompt_tokens=100, completion_tokens=9, total_tokens=150)
    with in_turn(plain, thinking_in_total) as endpoint:
        reply = complete(endpoint)
        assert (reply.tokens, reply.cached_tokens, reply.reasoning_tokens, reply.warning) == (109, 60, 5, None)
        assert complete(endpoint).completion_tokens == 50


@pytest.mark.parametrize(
    ("response", "sent", "warning", "hint"),
    [
        (completion({"content": None, "reasoning_content": "x"}, prompt_tokens=1), "", "only_reasoning", "vLLM"),
        (completion({"content": None, "reasoning": "x"}, prompt_tokens=1), "", "only_reasoning", "vLLM"),
        (completion({"content": "a"}, "length", prompt_tokens=1), "", "reply_cut", "token limit"),
        (completion({"content": "a\ud83d"}), "hello", "no_usage", "estimated"),
    ],
    ids=lambda value: value if isinstance(value, str) and "_" in value else "",
)
def test_a_server_that_goes_quietly_wrong_draws_one_warning(response, sent, warning, hint, capsys):
    with in_turn(response, response) as endpoint:
        models = Clients({"agent": LlmParams(base_url=endpoint.url)})
        replies = [models(request(sent)), models(request(sent))]
    assert [reply.warning for reply in replies] == [warning] * 2
    assert replies[0].tokens > 0
    assert repr(replies[0].message).encode()
    assert capsys.readouterr().err.count(hint) == 1
