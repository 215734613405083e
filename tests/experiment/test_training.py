"""`envrig train`, as a user runs it."""

import csv
import subprocess
import sys
import time

import pytest
from experiments import ROOT, VARIABLES, call, init, settings, sql
from tiny_model import tiny_model

pytestmark = pytest.mark.slow
DOORS = settings("env.bridge=advised:Doors", "env.max_steps=2", "env.train_tasks=3", "llm.tool_format=constrained")
TINY = ["train", "--model=tiny", "--steps=8", "--batch=2", "--group=4", "--learning-rate=0.005", *DOORS]
PATH = {"PYTHONPATH": str(ROOT / "tests" / "support"), "OMP_NUM_THREADS": "1"}


def rows(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def test_the_control_gets_the_rollouts_of_the_runs_search_and_the_curves_outlast_a_new_store(experiment):
    call(experiment, "envrig", "train", "--steps", "2", "--batch", "2", "--group", "4", "-S", "env.eval_tasks=3")
    curves = [row for row in rows(experiment / "training" / "curves.csv") if row["split"] == "valid_seen"]
    [search] = sql(experiment, "SELECT count(*) AS n FROM episodes WHERE stage IN ('baseline', 'validate')")
    control, ours = (float(row["rollouts"]) for row in curves if row["step"] == "2")
    assert len(curves) == 2 * 3 and len({row["success"] for row in curves if row["step"] == "0"}) == 1
    assert ours == search["n"] + 16 <= control < ours + 8
    groups = sum(int(row["groups"]) for row in rows(experiment / "training" / "steps.csv"))
    assert f"train: {4 * groups + 2 * 3 * 6:,} episodes" in call(experiment, "envrig", "status").stdout
    stored = sql(experiment, query := "FROM training_curves ORDER BY ALL")
    call(experiment, "python", "-m", "envrig.stages", "report")
    assert stored and sql(experiment, query) == stored
    assert "during training" in (experiment / "data" / "report.html").read_text()


def test_a_training_that_is_killed_resumes_to_the_same_curve_and_weights(tmp_path):
    init(tmp_path / "new")
    tiny_model((folder := tmp_path / "new") / "tiny")
    call(folder, "envrig", *TINY, "--output=whole", **PATH)
    assert "train: 0 episodes" not in call(folder, "envrig", "status").stdout
    with subprocess.Popen(["envrig", *TINY], cwd=folder, env=VARIABLES | PATH, stderr=subprocess.DEVNULL) as running:
        while running.poll() is None and not list(folder.glob(".envrig/training/reshaped*/checkpoint-[3-7]")):
            time.sleep(0.005)
        running.kill()
    said = call(folder, "envrig", *TINY, **PATH).stderr
    assert "reshaped, seed 0: resuming after step" in said and "original, seed 0" not in said
    for file in ("curves.csv", "steps.csv", "reshaped-seed-0/model.safetensors"):
        assert (folder / "training" / file).read_bytes() == (folder / "whole" / file).read_bytes()
    assert any(int(row["mixed_groups"]) for row in rows(folder / "training" / "steps.csv")[-4:])
    call(folder, "envrig", "report")
    assert "whole: tiny" in (folder / "report.html").read_text()


@pytest.mark.full
def test_two_processes_share_a_training(tmp_path):
    init(tmp_path / "new")
    tiny_model((folder := tmp_path / "new") / "tiny")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "-m"]
    call(folder, *launch, "envrig", *TINY, "--output=two", **PATH)
    call(folder, "envrig", *TINY, "--output=one", **PATH)
    assert rows(folder / "two" / "steps.csv") == rows(folder / "one" / "steps.csv")
