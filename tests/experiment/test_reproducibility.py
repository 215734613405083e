"""DVC's own commands on an experiment, and what must not be paid for twice."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from experiments import IDENTITY, ROOT, SMALL, VARIABLES, all_rows, call, commit, init, rollouts_run, sql, stages_run

pytestmark = pytest.mark.slow


@pytest.mark.full
def test_one_worker_gives_the_same_rows_as_two_even_after_a_kill(first_run, tmp_path):
    init(tmp_path)
    command = ["envrig", "run", *SMALL, "-S", "workers=1"]
    with subprocess.Popen(command, cwd=tmp_path, env=VARIABLES, start_new_session=True, stderr=subprocess.PIPE) as run:
        next(line for line in run.stderr if b"envrig.stages validate" in line)
        time.sleep(2)
        os.killpg(run.pid, signal.SIGKILL)
    assert "baseline" not in stages_run(call(tmp_path, "envrig", "run"))
    assert all_rows(tmp_path) == all_rows(first_run[0])


@pytest.mark.full
def test_a_clone_that_only_pulled_repeats_no_rollout(experiment, tmp_path):
    call(experiment, "dvc", "remote", "add", "--default", "shelf", str(tmp_path / "shelf"))
    commit(experiment)
    call(experiment, "dvc", "push")
    call(tmp_path, "git", "clone", str(experiment), "clone")
    clone = tmp_path / "clone"
    call(clone, "dvc", "pull")
    assert not (clone / ".envrig").exists()
    assert all_rows(clone) == all_rows(experiment)

    assert stages_run(call(clone, "envrig", "run", "-S", "miner.max_skills=9")) == [
        *("tasks", "mine", "evaluate", "rounds", "report")
    ]
    played = rollouts_run(call(clone, "envrig", "run", "-S", "seeds=[0,1]"))
    new = sql(clone, "SELECT stage, count(*) AS n FROM episodes WHERE seed = 1 GROUP BY ALL")
    assert played == {row["stage"]: row["n"] for row in new}
    assert played["baseline"] == 8 * 5


@pytest.mark.full
def test_dvc_experiments_metrics_and_plots_work(experiment):
    commit(experiment)
    done = call(experiment, "dvc", "exp", "run", "--temp", "-S", "env.eval_tasks=14", "--name", "wider", **IDENTITY)
    assert rollouts_run(done) == {"evaluate": 3 * 2 * 2}
    assert sql(experiment, "SELECT max(tasks) AS n FROM wider.results", "--with", "wider") == [{"n": 14}]

    call(experiment, "dvc", "exp", "run", "-S", "miner.max_skills=1", **IDENTITY)
    changes = json.loads(call(experiment, "dvc", "metrics", "diff", "--json").stdout)["data/metrics/report.json"]
    assert changes["valid_unseen.reshaped.success"]["diff"] < 0
    call(experiment, "dvc", "plots", "show")
    page = (experiment / "dvc_plots" / "index.html").read_text()
    assert "valid_unseen: reshaped" in page
    assert "Failures by cluster" in page


@pytest.mark.full
def test_the_checkout_is_an_experiment_whose_runs_can_be_kept(first_run, tmp_path):
    """Its tree also holds the template of dvc.yaml, which DVC must not take for a pipeline."""
    tracked = subprocess.run(["git", "ls-files"], cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    if not tracked:
        pytest.skip("needs a git checkout")
    for name in tracked:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    shutil.copy(first_run[0] / "params.yaml", tmp_path)
    call(tmp_path, "git", "init")
    commit(tmp_path)
    done = call(tmp_path, "envrig", "run")
    assert "Kept as run1" in done.stderr
    assert done.stdout == first_run[1].stdout
