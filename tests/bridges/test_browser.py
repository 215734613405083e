import base64
import json
import re
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from experiments import ROOT

import envrig
from envrig import Action, EnvrigError, Wrapper
from envrig.bridges.browser.sidecar import Sidecar
from envrig.bridges.browser.sites import NAMES
from envrig.bridges.browser.webarena import Record
from envrig.core.splits import split_tasks

pytestmark = [pytest.mark.usefixtures("browser"), pytest.mark.slow]
PAGE = b"<!doctype html><title>Long</title><input aria-label=Search><p style='margin-top: 3000px'>The end"


class LongPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(self.server.status)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE + f"<img src='http://localhost:{self.server.server_port}/elsewhere'>".encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), LongPage) as server:
        server.url, server.status, server.asked = f"http://127.0.0.1:{server.server_port}", 200, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def element(observation, role):
    return re.search(rf"\[(\w+)\] {role}", observation.text)[1]


def test_miniwob_is_played_in_a_real_browser():
    with envrig.make("miniwob", pages=["enter-text"], settle_seconds=0) as env:
        opening = env.reset("enter-text/1")
        assert env.step(Action("click", {"element": "999"})).error
        field, odd = element(opening, "textbox"), 'it\'s "odd") # \\ é'
        assert "# \\" in env.step(Action("fill", {"element": field, "text": odd})).text
        assert env.step(Action("click", {"element": element(opening, "button")})).done
        assert not env.verdict().success
        assert env.reset("enter-text/1", seed=5) == opening
        env.step(Action("fill", {"element": field, "text": re.search('"(.*?)"', opening.text)[1]}))
        env.step(Action("click", {"element": element(opening, "button")}))
        assert env.verdict().success


def test_the_papers_example_on_a_long_page_graded_by_the_real_trace(site):
    bare = envrig.make("webarena", sites={"gitlab": site.url}, visible_only=True, settle_seconds=0.3)
    with envrig.wrap(bare, Wrapper.load(ROOT / "examples/webarena/scroll_before_answering.json")) as env:
        for path, wins in (("/dashboard/todos", True), ("/dashboard/issues", False)):
            env.reset("44")
            assert "The end" not in env.step(Action("goto", {"url": site.url + path})).text
            assert "goes on below" in env.step('answer(task_type="NAVIGATE")').text
            assert "The end" in env.step("scroll(pixels=5000)").text
            assert env.step('answer(task_type="NAVIGATE")').done
            assert env.verdict().success == wins
        assert "/elsewhere" not in site.asked
        env.reset("44")
        assert env.step(Action("goto", {"url": (ROOT / "LICENSE").as_uri()})).error.startswith("Only these sites")
        site.status = 502
        with pytest.raises(EnvrigError, match=r"do not answer: gitlab at .*502"):
            env.verdict()


def test_a_task_that_changes_a_site_needs_a_reset_and_templates_stay_on_one_side(site, tmp_path):
    sites = dict.fromkeys(NAMES, site.url)
    with envrig.make("webarena", sites=sites) as env:
        tasks = split_tasks(env)
        changing = next(key for key, each in env._records.items() if each.expected_answer["task_type"] == "MUTATE")
        with pytest.raises(EnvrigError, match="reset_command"):
            env.reset(changing)
    templates = [{task.group for task in tasks if task.split == split} for split in ("train", "test")]
    assert (len(tasks), all(templates), templates[0] & templates[1]) == (812, True, set())
    with envrig.make("webarena", sites={"gitlab": site.url}, reset_command=f"echo $SITES >> {tmp_path}/log") as env:
        for _ in range(2):
            env.reset("44")
        env.step(Action("scroll", {"pixels": 1}))
        env.reset("44")
        assert (env.one_at_a_time, (tmp_path / "log").read_text()) == (True, "gitlab\n" * 2)


def test_there_is_no_default_host():
    with pytest.raises(EnvrigError, match=r"set env\.sites"):
        envrig.make("webarena")


def test_the_grader_scores_real_tasks_and_traces_rightly(real_data):
    folder = real_data("webarena")
    records = [Record(**each) for each in json.loads((folder / "tasks_verified.json").read_text())]
    sites = dict.fromkeys(NAMES, "http://127.0.0.1:9000")  # as in the traces; the grader connects to nothing
    wrong = {"task_type": "RETRIEVE", "status": "SUCCESS", "retrieved_data": ["something else"]}
    with closing(Sidecar()) as sidecar:

        def score(record, answer, trace="task44_fail.har"):
            given = {"task_id": record.task_id, "answer": answer, "trace": str(folder / trace)}
            return sidecar.call("arena.grade", **given, sites=sites)["score"]

        answer_only = [each for each in records if len(each.eval) == 1]
        assert [(score(each, each.expected_answer), score(each, wrong)) for each in answer_only] == [(1, 0)] * 25
        [todos] = [each for each in records if each.task_id == 44]
        assert [score(todos, todos.expected_answer, f"task44_{name}.har") for name in ("pass", "fail")] == [1, 0]


def test_a_screenshot_comes_with_each_observation():
    with envrig.make("miniwob", pages=["enter-text"], settle_seconds=0, screenshots=True) as env:
        before = env.reset("enter-text/1")
        after = env.step(Action("fill", {"element": element(before, "textbox"), "text": "typed"}))
    images = [base64.b64decode(seen.attachments[0].data) for seen in (before, after)]
    assert images[0] != images[1] and all(image.startswith(b"\xff\xd8") for image in images)
