"""Gymnasium and OpenEnv, in both directions, with their own checker, client and server."""

import asyncio
import json
import signal
import subprocess
import sys
import urllib.error
import urllib.request
import warnings
from contextlib import contextmanager

import gymnasium
import pytest
from experiments import ROOT, VARIABLES, call, init, sql
from gymnasium.utils.env_checker import check_env
from toys import Counting, Scripted

import envrig
from envrig import Chain, Contract, EnvrigError, Stage, Wrapper

NO_DOWN = Contract(
    code="""def filter_action(action, state, memory):
    return {"block": "Not down."} if command_of(action) == "down" else action"""
)
POOL = [
    Wrapper(task_id="to-3", layers=[Stage(actions=["up"]), NO_DOWN]),
    Wrapper(task_id="to-1", layers=[Chain(task_id="to-2")]),
]


@pytest.mark.parametrize("bridge", ["toy24", "alfworld", "toys:Counting"])
def test_gymnasiums_own_checker_passes_without_a_warning(bridge):
    with warnings.catch_warnings(action="error"):
        env = envrig.make(bridge)
        pool = POOL if "toys" in bridge else [task.id for task in env.tasks() if task.split in ("", "train")]
        check_env(envrig.to_gymnasium(env, pool), skip_render_check=True)


def test_the_reward_is_the_verifiers_at_the_end_and_on_truncation_too():
    env = envrig.to_gymnasium(Counting(), POOL, max_steps=4)
    assert {env.reset(seed=seed)[1]["task_id"] for seed in range(12)} == {"to-1", "to-3"}
    assert env.reset(options={"task_id": "to-3"})[0].endswith("At 1.")
    assert env.step("down")[:4] == ("Not down.", 0, False, False)
    assert [env.step(each)[1:4] for each in ("up", "up", "submit")][1:] == [(0, False, False), (1, True, False)]
    env.reset(options={"index": 1})
    *_, (_, reward, terminated, truncated, info) = (env.step(each) for each in ("up", "submit", "up", "up"))
    assert (reward, terminated, truncated, info["success"]) == (0.5, False, True, False)
    with pytest.raises(EnvrigError, match="Call reset first"):
        env.step("up")


def test_an_error_of_the_environment_is_raised_as_it_is_and_ends_the_episode():
    class Broken(Counting):
        def step(self, action):
            raise IndexError("out of order")

    env = envrig.to_gymnasium(Broken(), ["to-2"])
    env.reset()
    with pytest.raises(IndexError, match="out of order"):
        env.step("up")
    with pytest.raises(EnvrigError, match="Call reset first"):
        env.step("up")


@pytest.mark.parametrize(
    "wrapper", [POOL[0].model_copy(update={"task_id": "to-9"}), Wrapper(layers=[Chain(task_id="to-8")])]
)
def test_a_held_out_task_is_never_wrapped(wrapper):
    with pytest.raises(EnvrigError, match="no training task"):
        envrig.to_gymnasium(Counting(), [wrapper])


LAKE = {"id": "FrozenLake-v1", "success": "reward > 0", "actions": ["left", "down", "right", "up"]}


def test_a_discrete_environment_is_played_by_name_and_graded_by_the_users_rule():
    lake = envrig.make("gymnasium", **LAKE, kwargs={"is_slippery": False})
    assert len(lake.tasks()) == 1
    assert envrig.play(Scripted("down", "down", "right", "down", "right", "right"), lake, "seed-0").won
    drowned = envrig.play(Scripted("swim", "down", "right"), lake, "seed-0")
    assert (drowned.outcome, drowned.ending) == ("failure", "done")
    assert "one of ['left'" in drowned.steps[0].observation.error
    taxi = envrig.make("gymnasium", id="Taxi-v4", success="terminated")
    assert 0 < len(taxi.reset("seed-0").actions) < 6


def test_a_text_environment_is_played_too():
    gymnasium.register("Counted-v0", lambda: envrig.to_gymnasium(Counting(), ["to-2"]))
    env = envrig.make("gymnasium", id="Counted-v0", success="info.get('success')")
    assert env.reset("seed-0").actions == ["down", "submit", "up"]
    assert [envrig.play(Scripted(*["up"] * n, "submit"), env, "seed-0").won for n in (1, 2)] == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"success": ""}, "set env.success"),
        ({"success": "rewad > 0"}, "It may read observation, info, reward"),
        ({"success": "open('params.yaml').read()"}, "env.success"),
        ({"id": "FrozenPond-v1"}, "Check env.id"),
        ({"id": "Pendulum-v1"}, "only Discrete and Text"),
        ({"actions": ["left"]}, "4 different names"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(EnvrigError, match=message):
        envrig.make("gymnasium", **LAKE | options).tasks()


@contextmanager
def server(folder, *command):
    with subprocess.Popen(command, cwd=folder, env=VARIABLES, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.send_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    POOL[0].save(folder / "wrapper.json")
    command = ("envrig", "serve", str(folder / "wrapper.json"), "-S", "env.bridge=toys:Counting", "--port", "0")
    with server(ROOT / "tests" / "support", *command) as url:
        yield url


@pytest.fixture(scope="module")
def guessing():
    """A server written with OpenEnv alone, for two sessions."""
    with server(ROOT / "tests" / "support", sys.executable, "guessing_server.py") as url:
        yield url


@pytest.mark.slow
def test_openenvs_own_client_plays_four_episodes_at_once(served):
    from openenv.core.generic_client import GenericEnvClient

    async def episode(ups, all_playing):
        async with GenericEnvClient(base_url=served) as client:
            assert (await client.reset(seed=ups)).observation["goal"] == "count to 3"
            for command in ["down", *["up"] * ups, "submit"]:
                result = await client.step({"text": command})
                if command == "down":
                    assert result.observation["text"] == "Not down."
                    await all_playing.wait()
            return result.done, result.reward, (await client.state())["step_count"]

    async def four():
        all_playing = asyncio.Barrier(4)
        return await asyncio.wait_for(asyncio.gather(*(episode(ups, all_playing) for ups in range(4))), 120)

    assert served.startswith("http://127.0.0.1:")
    assert asyncio.run(four()) == [(True, 0, 2), (True, 0, 3), (True, 1, 4), (True, 0, 5)]
    request = urllib.request.Request(
        f"{served}/envrig/tasks", b'{"split": "train"}', {"Content-Type": "application/json"}
    )
    assert [task["task_id"] for task in json.load(urllib.request.urlopen(request))["tasks"]] == ["to-3"]


@pytest.mark.slow
def test_the_tools_of_an_mcp_environment_are_listed_and_called_with_arguments():
    rule = "'hi hi' in str(observation)"
    with (
        server(ROOT / "tests" / "support", sys.executable, "mcp_server.py") as url,
        envrig.make("openenv", url=url, success=rule) as env,
    ):
        [tool] = env.tools()
        assert (tool.name, list(tool.parameters["properties"])) == ("repeat", ["words", "times"])
        env.reset("seed-1")
        assert env.step(envrig.Action("repeat", {"times": 2})).error
        assert env.step(envrig.Action("shout")).error
        assert not env.verdict().success
        assert env.step(envrig.Action("repeat", {"words": "hi", "times": 2})).text == "hi hi"
        assert env.verdict().success


@pytest.mark.slow
def test_our_server_is_a_bridge_again(served):
    with envrig.make("openenv", url=served, success="observation['success']") as env:
        assert envrig.play(Scripted("up", "up", "submit"), env, "seed-5").won


@pytest.mark.slow
def test_a_bridge_with_one_world_is_served_to_one_client_at_a_time(tmp_path, monkeypatch):
    (tmp_path / "shared.py").write_text(
        "from envrig.bridges.toy24 import Toy24\nclass Shared(Toy24):\n    one_at_a_time = True\n"
    )
    with server(tmp_path, "envrig", "serve", "-S", "env.bridge=shared:Shared", "--port", "0") as url:
        first, second = (envrig.make("openenv", url=url, success="reward > 0") for _ in range(2))
        http_reset = urllib.request.Request(f"{url}/reset", b"{}", {"Content-Type": "application/json"})
        assert "Make 24" in json.load(urllib.request.urlopen(http_reset))["observation"]["goal"]
        with first, monkeypatch.context() as patch:
            patch.setattr("envrig.bridges.openenv._CAPACITY_WAIT_SECONDS", 1)
            opening = first.reset("seed-1")
            with pytest.raises(EnvrigError, match="CAPACITY_REACHED"):
                second.reset("seed-1")
            with pytest.raises(urllib.error.HTTPError):
                urllib.request.urlopen(http_reset)
            assert first.reset("seed-1") == opening
        with second:
            assert second.reset("seed-1") == opening


@pytest.mark.slow
def test_the_openenv_bridge_passes_the_checker_and_says_when_the_server_is_full_or_gone(guessing, monkeypatch):
    options = {"url": guessing, "success": "total > 0", "exact": True, "task_seeds": 12}
    report = envrig.check("openenv", **options)
    assert report.passed, report
    monkeypatch.setattr("envrig.bridges.openenv._CAPACITY_WAIT_SECONDS", 1)
    with envrig.make("openenv", **options) as one, envrig.make("openenv", **options) as two:
        assert one.reset("seed-1").actions == two.reset("seed-2").actions == ["1", "2", "3"]
        with pytest.raises(EnvrigError, match="Raise its max_concurrent_envs"):
            envrig.make("openenv", **options).reset("seed-3")
    with pytest.raises(EnvrigError, match="no OpenEnv server answers"):
        envrig.make("openenv", **options | {"url": f"{guessing}/elsewhere"}).tasks()


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.parametrize("bridge", ["gymnasium", "openenv"])
def test_the_pipeline_runs_on_it(bridge, tmp_path, guessing):
    options = LAKE if bridge == "gymnasium" else {"url": guessing, "success": "total > 0", "exact": True}
    settings = {"bridge": bridge, "train_tasks": 6, "eval_tasks": 10, "max_steps": 20} | options
    init(tmp_path)
    call(
        tmp_path,
        "envrig",
        "run",
        "-Sworkers=1",
        *(f"-Senv.{key}={json.dumps(value)}" for key, value in settings.items()),
    )
    query = (
        "SELECT count(DISTINCT arm) AS arms, count(*) AS n, count(error) AS errors FROM episodes WHERE split = 'test'"
    )
    assert sql(tmp_path, query) == [{"arms": 3, "n": 30, "errors": 0}]
