"""The runner on Dask. Every scheduler and worker here is started by the test, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil
import pytest
from processes import is_gone
from runner_jobs import access, counting_model, rollouts, timeless
from toys import Counting, Treacherous

from envrig import EnvrigError
from envrig.experiment.setup import Setup
from envrig.method.rollouts import Rollout
from envrig.method.rows import Round
from envrig.params import Params
from envrig.runner import dask_executor as cluster
from envrig.runner import pool
from envrig.runner.dask_executor import DaskExecutor
from envrig.runner.journal import Journal
from envrig.runner.runner import Runner
from envrig.testing import ScriptedEndpoint

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1] / "support"
DASK = (sys.executable, "-m", "dask")
QUIET = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    """A scheduler, and workers with no nanny, whose folder is not the parent's."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        self._start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        self.address = wait_for(lambda: json.loads((folder / "scheduler.json").read_text())["address"])

    def add_worker(self):
        self._start("worker", self.address, "--nthreads", "1", "--no-nanny")

    def _start(self, *words):
        path = os.pathsep.join(
            [str(TESTS), str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        ).rstrip(os.pathsep)
        variables = os.environ | {"PYTHONPATH": path, "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        command = [*DASK, *words, *QUIET]
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=variables, stderr=subprocess.DEVNULL))


def wait_for(find):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError):
            if found := find():
                return found
        time.sleep(0.05)
    raise TimeoutError


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    made = Cluster(tmp_path_factory.mktemp("cluster"))
    yield made
    for process in made.started:
        process.kill()
        process.wait()


@pytest.fixture
def staffed(bare):
    """With two live workers."""
    from distributed import Client

    for _ in range(3 - sum(process.poll() is None for process in bare.started)):
        bare.add_worker()
    with Client(bare.address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
    return bare


def on(address):
    return DaskExecutor(address, 2, dict)


def setup_with(**params):
    return Setup(Params.checked({"env": {"bridge": "toys:Counting", "max_steps": 6}} | params, "test"))


@dataclass(frozen=True)
class Note:
    path: Path

    def __call__(self):
        self.path.touch()


class Cared(Counting):
    """Its aftercare leaves a file."""

    def __init__(self, path):
        self.path = path

    def aftercare(self):
        return Note(self.path)


class Overwhelming(Counting):
    """Takes its Dask worker with it, as one that uses up a machine's memory does."""

    def step(self, action):
        psutil.Process().parent().kill()
        time.sleep(60)


def test_no_scheduler_and_no_workers_each_get_a_clear_error(bare, journal, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        for address, message in ((nowhere, f"no Dask scheduler answers at {nowhere}"), (bare.address, "no workers")):
            with pytest.raises(EnvrigError, match=message), Runner(Counting, journal, executor=on(address)) as runner:
                runner.run(rollouts("Counter"))


def test_a_cluster_of_its_own_gives_the_rows_and_calls_of_a_local_run_with_a_model_as_agent(tmp_path):
    found = {}
    for executor in ("local", "dask"):
        with ScriptedEndpoint() as endpoint:
            llm = {"model": "m", "base_url": endpoint.url, "moved": {"http://first/v1": endpoint.url}}
            setup = setup_with(executor=executor, agent={"kind": "llm"}, llm=llm)
            jobs = [Rollout(setup.rollout_config(), "baseline", Round(0), task) for task in Counting().tasks()[:6]]
            with setup.runner(Journal(tmp_path / executor), ["agent"]) as runner:
                rows, calls = runner.run(jobs), runner.take_calls()
        assert len(calls) == len(endpoint.requests) > len(jobs)
        assert all(row.record.graded for row in rows)
        replies = {call.reply.call_id: replace(call.reply, seconds=0) for call in calls}
        found[executor] = timeless(rows), [row.key for row in rows], replies
    assert found["dask"] == found["local"]


def test_an_environment_that_hangs_or_dies_costs_the_guilty_episode_alone(staffed, journal):
    hanging, _, crashing, _, _, sound = rollouts("Counter")
    with Runner(Treacherous, journal, 2, timeout=1, executor=on(staffed.address)) as runner:
        rows = runner.run([hanging, crashing, sound])
    assert [row.outcome for row in rows] == ["error", "error", "success"]
    assert "hung for 1 s" in rows[0].error
    assert "Segmentation fault" in rows[1].error
    assert all(process.poll() is None for process in staffed.started[-2:])


def test_a_worker_with_another_version_of_a_users_module_is_refused(staffed, journal, tmp_path, monkeypatch):
    source = "import toys\nclass Shop(toys.Counting):\n    price = {}\n"
    (tmp_path / "dask_shop.py").write_text(source.format(1))
    (staffed.folder / "dask_shop.py").write_text(source.format(2))
    monkeypatch.syspath_prepend(tmp_path)
    setup = setup_with(env={"bridge": "dask_shop:Shop"}, executor="dask", dask={"scheduler": staffed.address})
    job = rollouts("Counter")[0]
    with pytest.raises(EnvrigError, match=r"worker tcp://127.0.0.1:\d+ was refused.*its bridge dask_shop:Shop is"):
        setup.run_on_new_envs(journal, [job])
    assert not journal.errors_of(job.id)
    shutil.copy(tmp_path / "dask_shop.py", staffed.folder / "dask_shop.py")
    shutil.rmtree(staffed.folder / "__pycache__", ignore_errors=True)
    assert setup.run_on_new_envs(journal, [job])[0].outcome == "success"


def test_a_worker_killed_mid_run_loses_nothing_and_is_tidied_up_after(staffed, journal, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_RETURN_SECONDS", 0)
    asked, orphans, victim = [], [], psutil.Process(staffed.started[-1].pid)

    def model(goal, text):
        asked.append((goal, text))
        if len({goal for goal, _ in asked}) == 2 and not orphans:  # so each process is in mid-episode
            orphans.extend(victim.children(recursive=True))
            victim.kill()
        elif len(asked) == 2:
            wait_for(lambda: orphans)
        return counting_model(goal, text)

    jobs, make_env = rollouts("Asker"), partial(Cared, tmp_path / "tidied")
    with Runner(make_env, journal, 2, 1, access(model), executor=on(staffed.address)) as runner:
        rows = runner.run(jobs)
    assert [row.outcome for row in rows] == ["success"] * 6
    assert len(asked) == len(set(asked)) == sum(row.steps for row in rows)
    assert [job.load(journal) for job in jobs] == rows
    assert (tmp_path / "tidied").exists()
    assert wait_for(lambda: all(is_gone(each.pid) for each in orphans))


def test_a_job_that_keeps_taking_its_dask_worker_down_stops_the_run_and_is_no_error(staffed, journal, monkeypatch):
    monkeypatch.setattr(pool, "MAX_LOSSES_OF_A_JOB", 2)
    job = rollouts("Counter")[0]
    with (
        pytest.raises(EnvrigError, match="lost with its Dask worker 2 times"),
        Runner(Overwhelming, journal, executor=on(staffed.address)) as runner,
    ):
        runner.run([job])
    assert not journal.errors_of(job.id)
