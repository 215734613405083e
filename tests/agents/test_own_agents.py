import asyncio
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from experiments import ROOT
from processes import is_gone
from toys import Counting, Touchy, Treacherous

from envrig import Action, EnvrigError, Skill, Verdict, play
from envrig.agents.command import CommandAgent
from envrig.core import supervision
from envrig.experiment.custom.desk import Desk
from envrig.method.roles import Role
from envrig.method.rollouts import Rollout, RolloutConfig
from envrig.method.rows import Round
from envrig.runner.budget import Budget
from envrig.runner.gateway import ModelAccess
from envrig.runner.journal import Journal
from envrig.runner.runner import Runner
from envrig.testing import ScriptedEndpoint

MCP_CLIENT = """
import asyncio, json, os, sys, time
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
task = json.load(sys.stdin)
async def main():
    async with streamable_http_client(os.environ["ENVRIG_MCP_URL"]) as (r, w, _), ClientSession(r, w) as session:
        await session.initialize()
        for command in task["skills"][0]["content"].split():
            await session.call_tool("do", {"text": command})
asyncio.run(main())
open(os.environ["ENVRIG_USAGE_FILE"], "a").write('{"prompt": 30, "completion": 3}\\n')
"""


class Policy:
    turn = -1

    def act(self, session):
        self.turn += 1
        session.report_tokens(10, 1)
        return session.skills[0].content.split()[self.turn]


def loop(env, skills):
    try:
        for command in skills[0].content.split():
            env.call("do", {"text": command})
    finally:
        env.report_tokens(30, 3)


async def async_loop(env, skills):
    await asyncio.to_thread(loop, env, skills)


def told(commands):
    return [Skill("", "", commands)]


@pytest.mark.parametrize(
    "agent",
    [Policy, loop, async_loop, CommandAgent([sys.executable, "-c", MCP_CLIENT])],
    ids=["policy", "loop", "async", "command"],
)
@pytest.mark.slow
def test_every_shape_is_recorded_and_limited_alike(agent):
    won = play(agent, Touchy(), "to-2", max_seconds=60, skills=told("up up submit"))
    assert (won.error or won.outcome, won.ending, won.tokens) == ("success", "done", 33)
    assert [(str(step.action), step.turn) for step in won.steps] == [("up", 0), ("up", 1), ("submit", 2)]
    cut = play(agent, Touchy(), "to-4", max_steps=3, max_seconds=60, skills=told("up up up up submit"))
    assert (cut.outcome, cut.ending, len(cut.steps), cut.tokens) == ("failure", "steps", 3, 33)


def test_a_real_framework_plays_through_typed_tools_and_reports_its_tokens(monkeypatch):
    import framework_agent

    with ScriptedEndpoint() as endpoint:
        for name, value in {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "none", "AGENT_MODEL": "m"}.items():
            monkeypatch.setenv(name, value)
        episode = play(framework_agent.play, Desk(), "ticket-1", max_seconds=60, skills=told("Be kind."))
    assert (episode.error, episode.ending) == (None, "done")
    assert episode.steps[-1].action.name == "settle"
    assert len(endpoint.requests) == len(episode.steps) + 1
    assert episode.tokens > 100
    assert "Be kind." in json.dumps(endpoint.requests[0]["messages"])
    assert [tool["function"]["name"] for tool in endpoint.requests[0]["tools"]] == [t.name for t in Desk().tools()]


def test_the_example_command_wins_with_the_right_advice():
    agent = CommandAgent([sys.executable, str(ROOT / "examples" / "agents" / "mcp_agent.py")])
    desk = Desk()
    desk.reset("ticket-1")
    episode = play(agent, desk, "ticket-1", max_seconds=60, skills=told(desk.solution()[-1].args["answer"]))
    assert (episode.error or episode.outcome) == "success"
    assert [step.action.name for step in episode.steps] == ["look_up", "verify_customer", "settle"]


class Lenient(Counting):
    def verdict(self):
        return Verdict.of(self.count == self.target)


def test_an_agent_that_runs_out_of_time_is_stopped_and_graded(monkeypatch):
    monkeypatch.setattr(supervision, "GRACE_SECONDS", 0.1)
    released, late = threading.Event(), []

    def stuck(env, skills):
        env.step("up")
        released.wait()
        with pytest.raises(supervision.EpisodeOver):
            env.step("up")
        late.append("refused")

    episode = play(stuck, Lenient(), "to-1", max_seconds=1)
    assert (episode.outcome, episode.ending, len(episode.steps)) == ("success", "time", 1)
    released.set()
    supervision._abandoned[-1].join()
    assert late == ["refused"]


def test_the_environments_time_is_not_the_agents():
    class Slow(Counting):
        def step(self, action):
            time.sleep(0.8)
            return super().step(action)

    assert play(loop, Slow(), "to-2", max_seconds=1.5, skills=told("up up submit")).won


def test_a_command_that_runs_out_of_time_is_killed_with_its_children(tmp_path):
    agent = CommandAgent(["sh", "-c", 'sleep 600 & echo $! > "$0"; wait', str(tmp_path / "pid")])
    episode = play(agent, Counting(), "to-1", max_seconds=2)
    assert (episode.outcome, episode.ending) == ("failure", "time")
    assert is_gone(int((tmp_path / "pid").read_text()))


class FailsToStart(Policy):
    def __init__(self):
        raise RuntimeError("refused sk-secret-0123456789")


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        (FailsToStart, "RuntimeError: refused [MY_API_KEY]"),
        (lambda env, skills: sys.exit(3), "SystemExit: 3"),
        (lambda env, skills: env.step({"name": "do"}), "an action is envrig.Action"),
        (lambda env, skills: env.step(Action("do", {"text": {1}})), "holds the set"),
        (CommandAgent(["sh", "-c", 'echo "no luck with $MY_API_KEY" >&2; exit 4']), "4:\nno luck with [MY_API_KEY]"),
        (CommandAgent(["sh", "-c", 'echo 12 > "$ENVRIG_USAGE_FILE"']), "must look like"),
    ],
)
def test_a_crash_is_an_error_that_tells_its_cause_and_no_key(monkeypatch, agent, said):
    monkeypatch.setenv("MY_API_KEY", "sk-secret-0123456789")
    assert said in play(agent, Counting(), "to-1", max_seconds=60).error


def test_a_crash_after_the_end_leaves_the_verdict_and_is_told():
    def careless(env, skills):
        env.step_all(["up", "submit"])
        env.report_tokens(prompt_tokens=5)

    episode = play(careless, Counting(), "to-1", max_seconds=60)
    assert episode.won
    assert "prompt_tokens" in episode.late_error
    assert play(loop, Counting(), "to-1", max_steps=1, max_seconds=60, skills=told("up up")).late_error is None


def test_a_commands_version_follows_its_code_and_not_its_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent, versions = CommandAgent([sys.executable, "-m", "mine", "--log", "a.log"]), []
    for name, text in (("mine.py", "import helper"), ("a.log", "hello"), ("helper.py", "x = 1")):
        (tmp_path / name).write_text(text)
        versions.append(agent.version)
    assert versions[0] == versions[1] != versions[2]


def test_parallel_calls_from_many_threads_are_steps_in_turn():
    def parallel(env, skills):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(env.step, ["up"] * 4))
        env.step("submit")

    assert play(parallel, Touchy(), "to-4", max_seconds=60).won


@pytest.mark.parametrize(
    ("role", "message"),
    [
        (Role("agent", "toys:bag_of_words"), "is no agent"),
        (Role("miner", "toys:Counter"), r"lacks study\(\)"),
        (Role("agent", "command", command=("no-such-program",)), "there is no program"),
    ],
)
def test_what_is_no_such_role_is_refused_before_the_run(role, message):
    with pytest.raises(EnvrigError, match=message):
        _ = role.version


def rollouts(agent, seconds=60, each=1):
    rollout_config = RolloutConfig(Role("agent", f"toys:{agent}"), 10, "", seconds)
    return [
        Rollout(rollout_config, "baseline", Round(0), task, n) for task in Counting().tasks()[:6] for n in range(each)
    ]


@pytest.mark.slow
def test_an_environment_that_hangs_dies_or_exits_costs_one_error_with_its_traceback(tmp_path):
    with Runner(Treacherous, Journal(tmp_path / "journal"), workers=2, timeout=2) as runner:
        rows = runner.run(rollouts("Counter"))
    assert [row.outcome for row in rows] == ["error"] * 5 + ["success"]
    causes = ("hung for 2 s", "Timeout", "Segmentation fault", "SystemExit: gave up", "must return an envrig.Obs")
    assert all(cause in row.error for cause, row in zip(causes, rows, strict=False)), [row.error for row in rows]
    assert all('toys.py", line' in row.error for row in rows[:4])


@pytest.mark.slow
def test_an_agent_that_never_returns_ends_with_its_process_and_the_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("SPINNER_PID", str(tmp_path / "pid"))
    with Runner(Counting, Journal(tmp_path / "journal")) as runner:
        rows = runner.run(rollouts("Spinner", seconds=1))
        assert is_gone(int((tmp_path / "pid").read_text()))
    assert [(row.outcome, row.ending) for row in rows] == [("failure", "time")] + [("success", "done")] * 5


def test_reported_tokens_stop_the_run_at_the_budget_and_none_is_lost(tmp_path):
    journal, jobs = Journal(tmp_path / "journal"), rollouts("spender", each=3)
    limited = ModelAccess(budget=Budget(tokens=450))
    with pytest.raises(EnvrigError, match=r"raise budget\.tokens"), Runner(Counting, journal, 2, 1, limited) as runner:
        runner.run(jobs)
    kept = sum(job.load(journal) is not None for job in jobs)
    assert 5 <= kept <= 6
    assert journal.spending().tokens == 100 * kept
    with Runner(Counting, journal) as runner:
        assert {row.tokens for row in runner.run(jobs)} == {100}
        assert len(runner.take_calls()) == 18
    assert journal.spending().tokens == 1800
