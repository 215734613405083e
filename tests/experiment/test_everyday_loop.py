"""A newcomer's path as the docs show it, and a run that is watched, stopped and read."""

import json
import re
import shutil
import subprocess
import threading

import pytest
from experiments import IDENTITY, ROOT, VARIABLES, call, init, settings
from playwright.sync_api import expect

from envrig.testing import Response, ScriptedEndpoint, play_every_role

pytestmark = pytest.mark.slow


def blocks(page, language=""):
    found = re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [code for kind, code in found if kind == language]


def shell(folder, script):
    return call(folder, "bash", "-ec", script, **IDENTITY)


@pytest.mark.full
def test_a_newcomer_compares_two_agents_improves_one_and_ships_it(tmp_path, chromium):
    two_agents, improving, baseline, job = blocks("evaluate.md")
    (tmp_path / "envrig").mkdir()
    said, folder = shell(tmp_path / "envrig", two_agents).stdout, tmp_path / "daily"
    assert "new is worse than old" in said and said.endswith("The gate has failed.\n")
    assert call(folder, "git", "status", "--short").stdout == "?? named-runs/\n"

    page = chromium.new_page(offline=True)
    page.goto((folder / "data" / "comparison.html").as_uri())
    page.locator("#result a.to-difference").click()
    (task := page.locator(".flip:visible").first).locator("> summary").click()
    expect(task.locator(".heads b, .heads .tag")).to_have_text(["old", "success", "new", "failure"])
    assert len(set(task.locator(".parting > .steps").all_inner_texts())) == 2

    done = shell(folder, improving)
    assert "shipped is better than old" in done.stdout and "eval: 0 rollouts run" in done.stderr
    same = json.loads(call(folder, "envrig", "compare", "learnt", "shipped", "--json").stdout)
    assert (same["difference"], same["better"], same["worse"], same["tasks"]) == (0, [], [], 34)

    shell(folder, "\n".join(blocks("shipping.md")))
    [code] = blocks("shipping.md", "py")
    imported = "import sys; print({'torch', 'dvc', 'prefect'} & set(sys.modules))"
    printed = call(folder, "python", "-c", code + imported).stdout
    assert printed == (folder / ".claude" / "skills" / "prompt.txt").read_text() + "Refunded.\nLook first.\nset()\n"

    def clerk(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return last["content"]
        tool, order = last["content"].split()
        function = {"name": tool, "arguments": json.dumps({"order": int(order)})}
        return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}

    with ScriptedEndpoint(clerk) as server:
        service = "python", ROOT / "examples" / "shipping" / "service.py", "my-skills", "m"
        turns = "look_up 1", "refund 2", "refund 1"
        said = call(folder, *service, *turns, OPENAI_BASE_URL=server.url, OPENAI_API_KEY="none").stdout
    assert said.splitlines() == ["Order 1 arrived broken.", "Look that order up first.", "Order 1 is refunded."]
    assert printed.startswith(server.requests[0]["messages"][1]["content"])

    shell(folder, f"{baseline}\ndvc push named-runs/learnt.duckdb.dvc\ngit clone . ../job")
    assert "candidate cannot be told from baseline" in shell(tmp_path / "job", job).stdout
    query = "envrig", "sql", "--with", "learnt", "SELECT count(*) AS n FROM learnt.skills", "--format", "csv"
    assert call(tmp_path / "job", *query).stdout == "n\n2\n"
    refused = subprocess.run(
        ["envrig", "compare", "baseline", "typo"], cwd=tmp_path / "job", env=VARIABLES, capture_output=True
    )
    assert refused.returncode == 2 and b"no run named 'typo'" in refused.stderr


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_can_be_watched_and_read_while_it_plays_and_after_its_budget_stops_it(tmp_path):
    init(folder := tmp_path / "e")
    shutil.copy(ROOT / "tests" / "support" / "toys.py", folder)
    holding, go_on = threading.Event(), threading.Event()

    def script(request):
        if "count to 1" in str(request["messages"][1:2]):
            return Response(400, "Not today.")
        if len(server.requests) == 25:
            holding.set()
            go_on.wait(120)
        return play_every_role(request)

    def ask(*command):
        return json.loads(call(folder, "envrig", *command).stdout)

    totals = (
        "SELECT count(*) AS episodes, count(error) AS errors, (SELECT sum(cost) FROM llm_calls) AS usd FROM episodes"
    )
    with ScriptedEndpoint(script) as server:
        given = settings("env.bridge=toys:Counting", "env.max_steps=3", "agent.kind=llm", "llm.model=m", "workers=1")
        given += settings(f"llm.base_url={server.url}", "llm.concurrency=1", "llm.price={input: 100, output: 100}")
        given += settings("env.train_tasks=6", "baseline.rollouts=3", "budget.usd=2.5")
        before = files_in(folder)
        assert "not written" in call(folder, "envrig", "run", "--estimate", *given).stdout
        assert files_in(folder) == before
        with subprocess.Popen(
            ["envrig", "run", *given], cwd=folder, env=VARIABLES, stderr=subprocess.PIPE, text=True
        ) as run:
            try:
                assert holding.wait(120)
                call(folder, "envrig", "report")  # by its end, the status is a second old at most
                status, [stored] = ask("status", "--json"), ask("sql", totals, "--format", "json")
            finally:
                go_on.set()
            said = run.stderr.read()
    assert (status["state"], status["stage"]) == ("running", "baseline") and status["seconds_left"] > 0
    assert 0 < status["episodes"] < 18 and stored == pytest.approx({key: status[key] for key in stored})
    assert "This run has not finished" in (folder / "report.html").read_text()
    assert said.count("baseline: the first error, on to-1: ") == 1 and "raise budget.usd" in said
    assert re.search(r"baseline: 18 rollouts run\. \d+ won, 3 errors, [\d,]+ tokens, \$\d", said)

    before = files_in(folder)
    status, [stored] = ask("status", "--json"), ask("sql", totals, "--format", "json")
    assert status["state"] == "stopped" and status["stage"] != "baseline" and status["episodes"] > 18
    assert "raise budget.usd" in status["reason"]
    assert stored == pytest.approx({key: status[key] for key in stored}, rel=0.02) and status["usd"] >= 2.4
    said = call(folder, "envrig", "run", "--estimate").stdout
    assert "as measured in the last run" in said and f"{status['tokens']:,} tokens of this are paid for" in said
    assert files_in(folder) == before
