"""The real tau-bench, with recorded episodes of gpt-4o in place of the models."""

import sys
from contextlib import closing

import pytest
from experiments import all_rows, call, commit, settings, sql
from recorded_tau import Recordings, unpacked

import envrig
from envrig import Action
from envrig.experiment import layout
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import Round
from envrig.runner.journal import Journal
from envrig.testing import ScriptedEndpoint

RECORDED_TASKS = """
from dataclasses import replace
from envrig.bridges.tau_bench import TauBench

class Recorded(TauBench):
    def tasks(self):
        every = super().tasks()
        return [*(replace(each, split="train") for each in every[:24:2]), replace(every[1], split="test")]
"""


@pytest.fixture(scope="module")
def checkout(real_data, tmp_path_factory):
    return unpacked(real_data, tmp_path_factory.mktemp("tau"))


class Customer:
    def generate(self, messages):
        return envrig.Reply({"content": "###STOP###" if "bye" in messages[-1]["content"] else "Hello."})


def test_retail_has_its_splits_policy_and_grader_and_hides_what_the_customer_wants(checkout):
    env = envrig.make("tau-bench", user=Customer(), data=checkout)
    assert [sum(task.split == split for task in env.tasks()) for split in ("train", "dev", "test")] == [500, 20, 115]
    assert len({task.goal for task in env.tasks()}) == 1 and "Retail agent policy" in env.instructions
    assert env.reset("retail/dev/0").text == "Hello." and "litellm" not in sys.modules
    assert env.step(Action("respond", {"content": "bye"})).error and env.step(Action("get_user_details")).error
    for action in env.solution()[:-1]:
        env.step(action)
    assert not env.verdict().success
    assert env.step(Action.say("Goodbye.")).done and env.verdict().success and env.verdict().success
    env.reset("retail/dev/0")
    assert env.step(Action.say("Goodbye.")).done and not env.verdict().success


def test_a_wrong_domain_or_folder_is_named(tmp_path):
    for options, message in (({"domain": "retial"}, "Did you mean 'retail'"), ({"data": str(tmp_path)}, "no checkout")):
        with pytest.raises(envrig.EnvrigError, match=message):
            envrig.make("tau-bench", user=Customer(), **options)


@pytest.mark.slow
def test_recorded_episodes_get_their_rewards_and_a_second_run_makes_no_call(small, checkout, real_data, full):
    recordings = Recordings(real_data, checkout)
    episodes = [each for each in recordings.episodes if full or each["task_id"] in (2, 12)]
    with ScriptedEndpoint(recordings) as server:
        setup = small.setup(
            env={"bridge": "tau-bench", "domain": "airline", "data": checkout, "max_steps": 30},
            agent={"kind": "llm"},
            llm={"model": "agent", "base_url": server.url, "concurrency": 2, "retries": 0},
            user={"llm": {"model": "customer"}},
        )
        env, agent = setup.make_env(), ArmAgent(setup.rollout_config(), Round(0))
        jobs = [agent.rollout("baseline", env.task(f"airline/{each['task_id']}"), each["trial"]) for each in episodes]
        with closing(Journal(layout.journal_path())) as journal:
            with setup.runner(journal, ["agent"]) as runner:
                rows = runner.run(jobs)
            paid = len(server.requests)
            with setup.runner(journal, ["agent"]) as runner:
                assert [row.score for row in runner.run(jobs)] == [row.score for row in rows]
    assert len(server.requests) == paid and len({row.first_observation for row in rows}) == len(episodes)
    for row in rows:
        recorded = recordings.begun_with(row.first_observation)
        assert (row.score, row.steps) == (
            recorded["reward"],
            sum(each["role"] == "assistant" for each in recorded["traj"]),
        )


@pytest.mark.slow
@pytest.mark.full
def test_the_preset_runs_them_to_a_report_and_a_pulled_clone_makes_no_call(tmp_path, checkout, real_data):
    recordings, folder = Recordings(real_data, checkout), tmp_path / "tau"
    call(tmp_path, "envrig", "init", "tau", "--preset", "tau-bench")
    (folder / "recorded.py").write_text(RECORDED_TASKS)
    with ScriptedEndpoint(recordings) as server:
        chosen = "env.bridge=recorded:Recorded", "env.domain=airline", f"env.data={checkout}", "llm.concurrency=2"
        models = "llm.model=agent", "llm.retries=0", "user.llm.model=customer", f"llm.base_url={server.url}"
        call(folder, "envrig", "run", *settings(*chosen, *models, "designer.rollouts=2", "designer.max_revisions=0"))
        paid, played = len(server.requests), sql(folder, "FROM episodes WHERE stage = 'baseline'")
        assert len({row["first_observation"] for row in played}) == 48
        assert all(row["score"] == recordings.begun_with(row["first_observation"])["reward"] for row in played)
        call(folder, "envrig", "run")
        call(folder, "dvc", "remote", "add", "--default", "shelf", str(tmp_path / "shelf"))
        commit(folder)
        call(folder, "dvc", "push")
        call(tmp_path, "git", "clone", "tau", "clone")
        call(tmp_path / "clone", "dvc", "pull")
        call(tmp_path / "clone", "dvc", "repro", "--force")
    assert len(server.requests) == paid and all_rows(tmp_path / "clone") == all_rows(folder)
    assert {row["role"] for row in sql(folder, "FROM llm_calls")} == {"check", "agent", "user", "designer", "miner"}
