"""A key goes to its own server alone, and reaches no file."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from scripted import calling

import envrig
from envrig import EnvrigError
from envrig.core.calls import Request
from envrig.models.client import Client
from envrig.params import LlmParams, Params
from envrig.testing import ScriptedEndpoint, play_every_role

KEY = "sk-proj-" + "Zq7" * 12
ASKED = Request("agent", {"model": "m", "messages": [{"role": "user", "content": "Hello."}]})


@contextmanager
def listening(drip=False):
    """A server's address, and the headers of each request that it gets."""
    heard, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(str(self.headers))
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            for _ in range(50 * drip):
                if over.wait(0.1):
                    return
                self.wfile.write(b" ")
            self.wfile.write(b'{"choices": [{"message": {"content": "Hi."}}]}')

        def log_message(self, *said):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *about: None  # a client that hangs up
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", heard
        over.set()
        server.shutdown()


@pytest.fixture
def openai_variables(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private-header")


def test_another_server_gets_nothing_of_openais_variables_and_only_the_key_that_is_named(openai_variables, monkeypatch):
    monkeypatch.setenv("HOUSE_KEY", "of-the-house")
    with listening() as (url, heard):
        Client(LlmParams(base_url=url)).complete(ASKED)
        Client(LlmParams(base_url=url, key_variable="HOUSE_KEY")).complete(ASKED)
    assert "private" not in str(heard)
    assert "Bearer of-the-house" in heard[1]


def test_openai_base_url_gets_the_calls_and_its_key(openai_variables, monkeypatch):
    with listening() as (url, heard):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        client = Client(LlmParams(retries=0))
        with client._chat._connection() as connection:  # before the call, which must not go anywhere else
            assert str(connection.base_url).startswith(url)
        client.complete(ASKED)
        with pytest.raises(EnvrigError, match="goes only to 127"):
            Client(LlmParams(base_url="https://api.openai.com/v1"))
    assert "Bearer private-API_KEY" in heard[0]


def test_a_key_does_not_follow_a_role_to_another_server_or_go_to_openai_by_default(openai_variables):
    shared = {"base_url": "https://provider.example/v1", "key_variable": "GEMINI_API_KEY"}
    given = {"env": {"bridge": "toy24"}, "llm": shared, "miner": {"llm": {"base_url": "http://127.0.0.1:1/v1"}}}
    params = Params.checked(given, "")
    assert [params.llm_for(role).key_variable for role in ("agent", "miner")] == ["GEMINI_API_KEY", "OPENAI_API_KEY"]
    with pytest.raises(EnvrigError, match="no key for OpenAI"):
        Client(LlmParams(key_variable="GEMINI_API_KEY"))


def test_a_server_that_drips_blanks_is_given_up_at_the_timeout():
    with listening(drip=True) as (url, _), pytest.raises(EnvrigError, match=r"more than 0\.5 s.*llm\.timeout"):
        Client(LlmParams(base_url=url, timeout=0.5, retries=0)).complete(ASKED)


def test_a_key_that_a_tool_shows_reaches_the_agent_and_no_file_and_a_replay_acts_alike(small, monkeypatch):
    monkeypatch.setenv("DESK_API_KEY", KEY)
    small.door(wanted='os.environ["DESK_API_KEY"]', opening="f\"The word is {os.environ['DESK_API_KEY']}.\"")

    def repeating(body):
        return calling("say", word=KEY) if KEY in str(body) else play_every_role(body)

    with ScriptedEndpoint(repeating) as endpoint:
        on = {"agent": {"kind": "llm"}, "llm": {"model": "m", "base_url": endpoint.url, "concurrency": 1}}
        [played] = small.play(**on)
    assert played.won and KEY not in str(played)
    assert not small.holding("Zq7")
    [replayed] = small.play(env={"max_steps": 4}, **on)  # another episode, from the same replies
    assert replayed.won and replayed.seconds != played.seconds


def test_a_stored_action_gets_its_token_back_from_the_environment(small):
    token = "'ghp_' + str(seed).zfill(40)"
    small.door(wanted="self.token", opening=f"setattr(self, 'token', {token}) or self.token")
    small.speaker("env.observation.text")
    [won] = small.play()
    assert won.won and "ghp_" not in str(won)
    env, actions = envrig.make("door:Door"), [step.action for step in won.steps]
    env.available = lambda: None
    replayed = envrig.Replayer(env, 1).wins(won, actions)
    assert replayed and "ghp_" not in str(replayed)  # which a miner would put into a skill
    assert not envrig.play(lambda session, skills: session.step(actions[0]), env, won.task_id).won
    (staged := envrig.wrap(env, envrig.Stage(actions=actions))).reset(won.task_id, seed=5)
    assert staged.verdict().success


def test_a_password_in_an_option_is_masked_where_the_bridge_repeats_it(small):
    small.door(opening='"Login failed with " + self.database.split(":")[2].split("@")[0]')
    [played] = small.play(env={"database": "postgres://app:s3cret-Zq7@db/shop"})
    assert played.opening.observation.text == "Login failed with [masked]"
