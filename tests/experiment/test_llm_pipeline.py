"""Whole runs with models in the roles, over HTTP, against the scripted endpoint."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest
from experiments import ROOT, VARIABLES, all_rows, call, commit, init, rollouts_run, settings, sql, stages_run

from envrig.params.file import set_params
from envrig.testing import Response, ScriptedEndpoint, play_every_role

pytestmark = pytest.mark.slow

KEY = "sk-test-0123456789abcdef"
CONCURRENCY = 4
ROLES = ("agent", "designer", "miner")


SETTINGS = settings(
    *(f"{role}.kind=llm" for role in ROLES),
    "llm.model=scripted",
    "llm.key_variable=HOUSE_KEY",
    f"llm.concurrency={CONCURRENCY}",
    "llm.price={input: 2, output: 10}",
    "env.bridge=toys:Counting",
    "env.train_tasks=6",
    "env.max_steps=6",
    "baseline.rollouts=3",
    "designer.rollouts=3",
    "designer.max_revisions=1",
    "extra_arms=[baseline_only]",
    "workers=1",
)


def new_experiment(folder):
    init(folder)
    shutil.copy(ROOT / "tests" / "support" / "toys.py", folder)
    return folder


def run(folder, endpoint, *more, check=True, key=KEY):
    return call(folder, "envrig", "run", "-S", f"llm.base_url={endpoint.url}", *more, check=check, HOUSE_KEY=key)


def repeats(requests):
    return sum(count - 1 for count in Counter(json.dumps(request) for request in requests).values())


def holding(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """A finished run with a model in every role: its folder, its output, and the endpoint, which is gone now."""
    folder = new_experiment(tmp_path_factory.mktemp("llm") / "clean")
    with ScriptedEndpoint(key=KEY) as endpoint:
        return folder, run(folder, endpoint, *SETTINGS), endpoint


@pytest.fixture
def copy(clean, tmp_path):
    return shutil.copytree(clean[0], tmp_path / "copy")


def test_every_call_is_in_the_store_once_with_its_cost(clean):
    folder, _, endpoint = clean
    calls = sql(folder, "SELECT role, stage, prompt_tokens, completion_tokens, cost FROM llm_calls")
    assert len(calls) == len(endpoint.requests)
    assert Counter(each["role"] for each in calls)["check"] == 1
    assert len(endpoint.requests[0]["messages"]) == 1
    assert {each["stage"] for each in calls if each["role"] == "designer"} == {"cluster", "generate", "validate"}
    assert all(c["cost"] == pytest.approx((2 * c["prompt_tokens"] + 10 * c["completion_tokens"]) / 1e6) for c in calls)
    [totals] = sql(
        folder,
        """SELECT sum(tokens) AS tokens, sum(cost) AS cost, count_if(outcome = 'error') AS errors,
        (SELECT [sum(tokens), sum(cost)] FROM llm_calls WHERE role = 'agent') AS calls FROM episodes""",
    )
    assert [totals["tokens"], totals["cost"], totals["errors"]] == pytest.approx([*totals["calls"], 0])


def test_the_control_matches_the_wrappers_tokens(clean):
    spent = {row["arm"]: row["value"] for row in sql(clean[0], "FROM results WHERE metric = 'tokens'")}
    assert spent["baseline_only"] < spent["reshaped"] <= spent["original"] < spent["reshaped"] * 1.1


def test_no_held_out_task_reaches_the_designer_or_the_miner(clean):
    held_out = re.compile(r"count to [89]|to-[89]", re.IGNORECASE)
    by_agent = {True: [], False: []}
    for request in clean[2].requests:
        by_agent[request["messages"][0]["content"].startswith("You are an agent")].append(json.dumps(request))
    assert any(map(held_out.search, by_agent[True]))
    assert len(by_agent[False]) > 20
    assert not any(map(held_out.search, by_agent[False]))
    given = "SELECT DISTINCT stage FROM episodes JOIN episode_skills USING (episode_id) WHERE relation = 'retrieved'"
    assert sql(clean[0], f"{given} ORDER BY ALL") == [{"stage": "evaluate"}, {"stage": "mine"}]
    assert any("Change course." in text for text in by_agent[True])


def test_a_scripted_run_reports_its_bill_and_no_gain(clean):
    report = clean[1].stdout
    assert re.search(r"used [\d,]+ tokens, for \$\d", report)
    assert "measures no gain" in report
    assert "reshaped - " not in report
    assert sql(clean[0], "FROM results WHERE versus IS NOT NULL") == []


def test_a_wrong_key_gets_one_message_and_is_nowhere(tmp_path):
    folder, wrong = new_experiment(tmp_path / "e"), "sk-wrong-9876543210fedcba"
    with ScriptedEndpoint(key=KEY) as endpoint:
        done = run(folder, endpoint, *SETTINGS, check=False, key=wrong)
    assert done.stderr.count("refused the key in HOUSE_KEY") == 1
    assert wrong not in done.stdout + done.stderr
    assert not holding(folder, wrong)


def test_an_estimate_spends_nothing_and_brackets_the_real_run(clean, tmp_path):
    folder = new_experiment(tmp_path / "e")
    with ScriptedEndpoint() as endpoint:
        report = run(folder, endpoint, *SETTINGS, "-S", "budget.tokens=1000000", "--estimate").stdout
    assert not endpoint.requests
    assert not (folder / "data").exists()
    total = re.search(r"^total +(\d+) to (\d+) +([\d.]+) to ([\d.]+) +([\d.]+) to ([\d.]+) ", report, re.MULTILINE)
    query = "SELECT (SELECT count(*) FROM episodes) AS rollouts, sum(tokens) / 1e6 AS t, sum(cost) AS c FROM llm_calls"
    [real] = sql(clean[0], query)
    for low, value, high in zip(total.groups()[::2], real.values(), total.groups()[1::2], strict=True):
        assert float(low) <= value <= float(high), report
    assert re.search(r"upper end, the budget fits env.train_tasks=\d and env.eval_tasks=2. Warning", report)


def test_the_papers_preset_asks_for_a_model_and_the_games(tmp_path):
    assert "alfworld-download" in call(tmp_path, "envrig", "init", ".", "--preset", "alfworld").stderr
    assert "Where we depart" in (tmp_path / "params.yaml").read_text()
    assert (tmp_path / "prompts" / "agent_system.jinja").exists()
    assert "Set llm.model" in call(tmp_path, "envrig", "run", "--estimate", check=False).stderr
    estimate = ("envrig", "run", "--estimate", "-S", "llm.model=m")
    assert "alfworld-download" in call(tmp_path, *estimate, check=False, HOME=str(tmp_path)).stderr
    assert "needs the price" in call(tmp_path, *estimate, "-S", "budget.usd=5", check=False).stderr
    assert re.search(r"^baseline +1,500 ", call(tmp_path, *estimate, "-S", "env.data=").stdout, re.MULTILINE)


def test_a_pulled_clone_replays_everything_with_the_endpoint_gone(clean, copy, tmp_path):
    call(copy, "dvc", "remote", "add", "--default", "shelf", str(tmp_path / "shelf"))
    commit(copy)
    call(copy, "dvc", "push")
    call(tmp_path, "git", "clone", str(copy), "clone")
    call(tmp_path / "clone", "dvc", "pull")
    assert len(stages_run(call(tmp_path / "clone", "dvc", "repro", "--force"))) == 10
    assert all_rows(tmp_path / "clone") == all_rows(clean[0])
    assert not holding(clean[0], KEY)


def test_only_what_decides_a_request_invalidates_a_stage(clean, copy):
    with ScriptedEndpoint() as endpoint:
        moved = f"llm.moved={json.dumps({clean[2].url: endpoint.url})}"
        assert stages_run(run(copy, endpoint, *settings(moved, "budget.usd=99", "llm.concurrency=2"))) == ["tasks"]
        (copy / "prompts").mkdir()
        (copy / "prompts" / "miner_lessons.jinja").write_text("My own words on {{ goal | data }}")
        assert stages_run(run(copy, endpoint))[:2] == ["tasks", "mine"]
    assert "My own words" in endpoint.requests[0]["messages"][1]["content"]


@pytest.mark.full
def test_each_role_runs_with_a_model_beside_offline_ones(copy):
    for with_model in ROLES:
        kinds = [f"{role}.kind={'llm' if role == with_model else 'offline'}" for role in ROLES]
        with ScriptedEndpoint() as endpoint:
            run(copy, endpoint, *settings(*kinds))
        assert {row["role"] for row in sql(copy, "SELECT role FROM llm_calls")} == {"check", with_model}
        assert sql(copy, "SELECT error FROM episodes WHERE outcome = 'error'") == []


@pytest.mark.full
def test_faulty_replies_a_spent_budget_and_errors_all_end_in_the_clean_rows(clean, tmp_path):
    folder, spared = new_experiment(tmp_path / "e"), threading.Event()

    def rejecting_some(body):
        doomed = not spared.is_set() and "count to 9" in str(body["messages"][1:2]) and len(body["messages"]) == 2
        return Response(400, "Not today.") if doomed else play_every_role(body)

    with ScriptedEndpoint(rejecting_some, fault_rate=0.2) as endpoint:
        stopped = run(folder, endpoint, *SETTINGS, "-S", "budget.tokens=20000", check=False)
        assert "raise budget.tokens" in stopped.stderr
        run(folder, endpoint, "-S", "budget.tokens=null")
        assert sql(folder, "SELECT count(*) AS n FROM episodes WHERE outcome = 'error'") == [{"n": 4}]
        spared.set()
        assert rollouts_run(run(folder, endpoint)) == {"evaluate": 4}
        assert stages_run(run(folder, endpoint)) == ["tasks"]
    assert all_rows(folder) == all_rows(clean[0])
    assert len(endpoint.requests) == len(clean[2].requests) + 4
    assert endpoint.faults > len(endpoint.requests) / 6


def processes_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if process.cwd() == str(folder) and process.status() != psutil.STATUS_ZOMBIE else []
    return found


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def start(folder):
    return subprocess.Popen(
        ["envrig", "run"],
        cwd=folder,
        env=VARIABLES,
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # Tests that a shell started in the background inherit deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_kills_lose_nothing_and_leave_nothing(clean, tmp_path, full):
    kills = 20 if full else 6
    folder, rng, total = new_experiment(tmp_path / "e"), random.Random(0), len(clean[2].requests)
    # Half of the kills come at a random call, which spreads them over the stages, and half at a random time.
    at_calls = sorted(rng.sample(range(total - 30), kills // 2))
    with ScriptedEndpoint(latency=0.05) as endpoint:
        set_params(folder / "params.yaml", [*SETTINGS[1::2], f"llm.base_url={endpoint.url}"], check=None)
        for kill in range(kills):
            process = start(folder)
            if kill % 2:
                target = max(at_calls[kill // 2], len(endpoint.requests) + 1)
                wait_until(lambda: len(endpoint.requests) >= target or process.poll() is not None, 300)  # noqa: B023
            else:
                time.sleep(rng.uniform(0.3, 4))
            assert process.poll() is None, process.stderr.read()
            (os.killpg if rng.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
            process.wait()
        assert wait_until(lambda: not processes_in(folder), 60)
        call(folder, "envrig", "run")
    assert all_rows(folder) == all_rows(clean[0])
    assert repeats(endpoint.requests) - repeats(clean[2].requests) <= kills * CONCURRENCY


def test_ctrl_c_does_not_wait_for_the_model(tmp_path):
    folder = new_experiment(tmp_path / "e")
    with ScriptedEndpoint(latency=600) as endpoint:
        set_params(folder / "params.yaml", [*SETTINGS[1::2], f"llm.base_url={endpoint.url}"], check=None)
        process = start(folder)
        assert wait_until(lambda: endpoint.requests, 120)
        os.killpg(process.pid, signal.SIGINT)
        _, said = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in said
    assert wait_until(lambda: not processes_in(folder), 30)
