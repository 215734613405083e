"""Against a local stand-in for GitLab, which has one session."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import envrig
from envrig import Action

pytestmark = [pytest.mark.usefixtures("browser"), pytest.mark.slow]


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        if self.path == "/users/sign_out":
            site.session.write_text("ended")
        known = f"session={site.session.read_text()}" == self.headers.get("Cookie")
        public = self.path in ("/", "/users/sign_in")
        self.send_response(503 if self.path == "/busy" else 200 if known or public else 302)
        self.send_header("Location", "/users/sign_in")
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>GitLab</title><p>A page")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.url, server.session = f"http://127.0.0.1:{server.server_port}", folder / "session"
        server.session.write_text("abc")
        cookie = {"name": "session", "value": "abc", "domain": "127.0.0.1", "path": "/", "expires": -1}
        (folder / "login.json").write_text(json.dumps({"cookies": [cookie], "origins": []}))
        server.options = {"sites": {"gitlab": server.url}, "login_state": str(folder / "login.json")}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def shared_env(site):
    with envrig.make("webarena", **site.options, settle_seconds=0) as env:
        yield env


@pytest.fixture
def env(site, shared_env):
    site.session.write_text("abc")
    return shared_env


def visiting(site, env, path, first=lambda: None):
    def agent(session, skills):
        first()
        session.step(Action("goto", {"url": site.url + path}))
        session.step(Action("answer", {"task_type": "NAVIGATE"}))

    return envrig.play(agent, env, "44")


def test_a_login_that_is_lost_during_the_episode_is_an_error(site, env):
    episode = visiting(site, env, "/dashboard/todos", first=lambda: site.session.write_text("ended"))
    assert episode.outcome == "error"
    assert "is lost for gitlab" in episode.error


@pytest.mark.full
def test_an_agent_that_logs_out_fails_and_the_next_episode_does_not_start(site, env):
    assert visiting(site, env, "/users/sign_out").outcome == "failure"
    after = visiting(site, env, "/dashboard/todos")
    assert (after.outcome, after.steps) == ("error", ())


@pytest.mark.full
def test_a_site_that_was_down_for_a_moment_is_an_error(site, env):
    assert "HTTP 503" in str(visiting(site, env, "/busy").error)


@pytest.mark.full
def test_the_reset_command_restores_a_lost_login(site, env, monkeypatch):
    monkeypatch.setattr(env, "reset_command", f"printf abc > {site.session}")
    monkeypatch.setattr(env, "_dirty_sites", set())
    site.session.write_text("ended")
    assert visiting(site, env, "/dashboard/todos").outcome == "success"


def test_a_tasks_version_covers_the_addresses_of_the_sites(site, env, monkeypatch):
    before = env.tasks()[0].version
    monkeypatch.setitem(env._sites.urls, "gitlab", f"{site.url}/other")
    assert env.tasks()[0].version != before
