"""The flow, against a real Prefect server on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import duckdb
import pytest
import tenacity
from experiments import ROOT, VARIABLES, call, sql

from envrig.experiment import layout
from envrig.experiment.locking import exclusive_run
from envrig.flows import logs, nightly
from envrig.flows.commands import Ran, when_free
from envrig.params.file import load_params
from envrig.runner.budget import Budget, Spent, allowance

pytestmark = pytest.mark.slow


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@contextmanager
def background(folder, variables, *command):
    with (folder.parent / f"{command[1]}.log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=VARIABLES | variables, stdout=log, stderr=log, start_new_session=True
        )
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def eventually(probe, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := probe():
                return found
        time.sleep(1)
    pytest.fail(f"nothing came in {seconds} s")


@pytest.mark.full
def test_both_deployments_fire_by_schedule_and_each_night_does_new_work(experiment, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    api = f"http://127.0.0.1:{port}/api"
    variables = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_API_URL": api, "DO_NOT_TRACK": "1"}
    variables |= {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "3", "PREFECT_WORKER_QUERY_SECONDS": "3"}

    # Prefect answers 503 while its SQLite is locked, and its own client tries again too.
    is_busy = tenacity.retry_if_exception(lambda error: getattr(error, "code", None) == 503)

    @tenacity.retry(retry=is_busy, wait=tenacity.wait_fixed(0.5), stop=tenacity.stop_after_attempt(20), reraise=True)
    def post(path, body):
        request = urllib.request.Request(
            f"{api}/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        return json.load(urllib.request.urlopen(request, timeout=30))

    def listed(what, **filters):
        return post(f"{what}/filter", filters)

    def runs_of(name, *states):
        found = {"state": {"type": {"any_": states}}}
        return listed("flow_runs", flow_runs=found, deployments={"name": {"any_": [name]}})

    def fire(name, times):
        """By a schedule of as many ticks, since the hour of the real one may be far off."""
        start = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() + 20))
        rule = f"DTSTART:{start}\nRRULE:FREQ=SECONDLY;INTERVAL=2;COUNT={times}"
        [deployment] = listed("deployments", deployments={"name": {"any_": [name]}})
        assert [each["schedule"]["cron"] for each in deployment["schedules"]] in (["0 1 * * *"], ["0 2 * * *"])
        post(f"deployments/{deployment['id']}/schedules", [{"schedule": {"rrule": rule}, "active": True}])

    edit(experiment / "params.yaml", "dev_tasks: 100", "dev_tasks: 30")
    edit(experiment / "params.yaml", "max_revisions: 5", "max_revisions: 0")
    edit(experiment / "params.yaml", "rollouts: 5          # per dev", "rollouts: 2  # per dev")
    edit(experiment / "params.yaml", "workers: 2", "workers: 1")
    (experiment / "logs").mkdir()
    chats = [[{"role": "user", "content": f"Task {n}"}, {"role": "assistant", "content": "No."}] for n in range(3)]
    (experiment / "logs" / "chats.jsonl").write_text(
        "\n".join(json.dumps({"messages": chat, "reward": 0}) for chat in chats)
    )
    with background(experiment, variables, "prefect", "server", "start", "--port", str(port)):
        eventually(lambda: urllib.request.urlopen(f"{api}/health", timeout=30), 180)
        call(experiment, "prefect", "work-pool", "create", "envrig", "--type", "process", **variables)
        call(experiment, "prefect", "--no-prompt", "deploy", "--all", **variables)
        with background(experiment, variables, "prefect", "worker", "start", "--pool", "envrig"):
            fire("nightly", 2)
            fire("logs", 1)
            eventually(lambda: runs_of("nightly", "RUNNING"), 200)
            assert sql(experiment, "FROM runs")  # the store answers during a run
            ended = "COMPLETED", "FAILED", "CRASHED"
            eventually(lambda: len(runs_of("nightly", *ended)) >= 2 and runs_of("logs", *ended), 800)
            runs = runs_of("nightly", *ended) + runs_of("logs", *ended)
            assert {(run["state_name"], run["auto_scheduled"]) for run in runs} == {("Completed", True)}, runs
        artifacts = {each["key"]: each["data"] for each in listed("artifacts")}
    assert "The promoted bank is" in artifacts["envrig-nightly"] and "Diagnosis" in artifacts["envrig-logs"]
    nights = "--with", "night1", "--with", "night2"
    for table in ("episodes", "promotions"):
        last = f"SELECT (SELECT max(round) FROM night1.{table}) AS one, (SELECT max(round) FROM night2.{table}) AS two"
        assert sql(experiment, last, *nights) == [{"one": 2, "two": 3}]
    [documented] = re.findall(r'--with night2 "(.*)"', (ROOT / "docs" / "scheduling.md").read_text())
    assert [list(row) for row in sql(experiment, documented, *nights)] == [["split", "arm", "night1", "night2"]] * 6
    [first] = sql(experiment, "FROM promotions WHERE number = 1")
    assert first["outcome"] == "promoted"
    assert f"promotions/banks/{first['current']}" in (experiment / "params.yaml").read_text()
    assert sql(experiment, "SELECT count(*) AS n FROM episodes WHERE stage = 'import'") == [{"n": 3}]


def test_the_flow_command_needs_no_server_and_fails_when_a_stage_does(experiment, tmp_path):
    edit(experiment / "params.yaml", 'data: ""', "data: sk-0123456789/nowhere")
    variables = {"PREFECT_HOME": str(tmp_path / "prefect"), "MY_KEY": "sk-0123456789"}
    done = call(experiment, "envrig", "flow", check=False, **variables)
    assert "tasks failed" in done.stderr and "nowhere does not exist" in done.stderr
    assert "[MY_KEY]/nowhere" in done.stderr and variables["MY_KEY"] not in done.stderr


@pytest.mark.parametrize(
    ("keep", "order"), [("true", ["stages", "gate", "stages", "gate"]), ("arm <> 'reshaped'", ["stages", "stages"])]
)
def test_a_night_judges_only_a_bank_that_is_up_to_date_and_has_skills(experiment, monkeypatch, keep, order):
    monkeypatch.chdir(experiment)
    with duckdb.connect(layout.STORE) as store:
        store.execute(f"DELETE FROM skills WHERE NOT ({keep})")
    done = []
    monkeypatch.setattr(nightly, "reproduce_stages", lambda _: done.append("stages"))
    monkeypatch.setattr(nightly, "run_command", lambda name, *_: Ran("", done.append(name)))
    for unrelated in ("publish", "save_run"):
        monkeypatch.setattr(nightly, unrelated, lambda *_: None)
    assert nightly.nightly.fn().is_completed()
    assert done == order
    assert load_params(layout.PARAMS).rounds == 2


def test_logs_that_have_yet_to_arrive_are_no_failure_and_a_mistyped_folder_is(experiment, monkeypatch):
    monkeypatch.chdir(experiment)
    monkeypatch.setattr(logs, "publish", lambda *_: None)
    monkeypatch.setattr(logs, "run_command", lambda *_: Ran("", "it does not exist"))
    (experiment / "empty").mkdir()
    assert [logs.logs.fn(folder).is_completed() for folder in ("logs", "empty", "lgos")] == [True, True, False]


def test_a_busy_experiment_is_skipped_by_a_flow_and_left_alone_by_a_run(experiment, monkeypatch):
    monkeypatch.chdir(experiment)
    params = (experiment / "params.yaml").read_text()
    with exclusive_run():
        assert "another run is using" in call(experiment, "envrig", "run", "-S", "rounds=2", check=False).stderr
        assert when_free(0, pytest.fail).name == "Skipped"
    assert (experiment / "params.yaml").read_text() == params
    assert when_free(0, lambda: "it broke").is_failed()


def test_an_allowance_adds_to_what_was_spent_and_never_lifts_the_budget(monkeypatch):
    spent, own = Spent(900), Budget(tokens=2000)
    for more, limit in ((100, 1000), (5000, 2000), (None, 2000)):
        monkeypatch.setattr(os, "environ", allowance(spent, more, None))
        assert own.within_allowance().tokens == limit
    monkeypatch.setattr(os, "environ", allowance(spent, 0, None))
    assert "the next run resumes" in own.within_allowance().overrun(spent)
