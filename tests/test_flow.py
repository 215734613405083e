"""The flow, against a real Prefect server on loopback."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import pytest
from experiments import VARIABLES, call, sql, stages_run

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


def test_a_scheduled_deployment_completes_and_leaves_dvc_nothing_to_do(experiment, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    api = f"http://127.0.0.1:{port}/api"
    variables = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_API_URL": api, "DO_NOT_TRACK": "1"}

    def listed(what, **filters):
        body = json.dumps(filters).encode()
        request = urllib.request.Request(f"{api}/{what}/filter", body, {"Content-Type": "application/json"})
        return json.load(urllib.request.urlopen(request, timeout=30))

    edit(experiment / "params.yaml", "eval_tasks: 12", "eval_tasks: 13")
    edit(experiment / "prefect.yaml", '"0 2 * * *"', '"* * * * *"')
    with background(experiment, variables, "prefect", "server", "start", "--port", str(port)):
        eventually(lambda: urllib.request.urlopen(f"{api}/health", timeout=30), 180)
        call(experiment, "prefect", "work-pool", "create", "envrig", "--type", "process", **variables)
        call(experiment, "prefect", "--no-prompt", "deploy", "--all", **variables)
        with background(experiment, variables, "prefect", "worker", "start", "--pool", "envrig"):
            ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
            run = eventually(lambda: listed("flow_runs", flow_runs=ended), 400)[0]
            call(experiment, "prefect", "deployment", "schedule", "clear", "envrig/nightly", "-y", **variables)
            assert (run["state_type"], run["auto_scheduled"]) == ("COMPLETED", True), run["state"]
            busy = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
            eventually(lambda: not listed("flow_runs", flow_runs=busy), 200)
        eventually(lambda: len(listed("task_runs", flow_runs={"id": {"any_": [run["id"]]}})) == 9, 60)
    assert sql(experiment, "SELECT max(tasks) AS n FROM results") == [{"n": 13}]
    assert stages_run(call(experiment, "dvc", "repro")) == ["tasks"]


def test_the_flow_command_needs_no_server_and_fails_when_a_stage_does(experiment, tmp_path):
    home = {"PREFECT_HOME": str(tmp_path / "prefect")}
    assert "reshaped - original" in call(experiment, "envrig", "flow", **home).stdout
    edit(experiment / "params.yaml", 'data: ""', "data: nowhere")
    assert "nowhere does not exist" in call(experiment, "envrig", "flow", check=False, **home).stderr
