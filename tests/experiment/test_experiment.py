"""`envrig.Experiment`, from another folder and inside an event loop, as in a notebook."""

import asyncio

import polars as pl
import pytest
from experiments import VARIABLES

import envrig
from envrig.testing import ScriptedEndpoint

ROLES = """
import envrig

class Clerk:
    def __init__(self, model: envrig.Model):
        self.model = model

    async def act(self, session):
        reply = await self.model.generate_async(session.observation.as_text())
        return session.observation.actions[int(reply.text) % len(session.observation.actions)]

class Quitter:
    def act(self, session):
        return None

class Tutor:
    def __init__(self, model: envrig.Model):
        self.model = model

    def diagnose(self, failure, peers, ask):
        return envrig.Diagnosis("guesses", "It guesses. " * bool(ask(failure.goal).text))

    def name(self, diagnoses, ask):
        return "guesses"

    def propose(self, brief, ask):
        return None

    def study(self, task, episodes, replayer, ask):
        return task.id

    def distil(self, notes):
        return [envrig.Skill("Check first", "always", self.model.generate(str(notes)).text)]
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


def test_a_finished_experiment_is_read_from_another_folder(first_run, tmp_path):
    experiment = envrig.Experiment(first_run[0])
    [run] = experiment.runs().values()
    rates = run.results.filter(pl.col("versus").is_null(), metric="success")
    assert set(rates["arm"]) == {"none", "original", "reshaped"}
    assert run.episodes.height == experiment.sql("SELECT count(*) AS n FROM episodes")["n"].item() > 0
    assert (experiment.export_skills(tmp_path / "bank") / "prompt.txt").is_file()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bank"]


def test_mistakes_are_named_and_change_nothing(experiment):
    with pytest.raises(envrig.EnvrigError, match="is no experiment"):
        envrig.Experiment("nowhere")
    before = (experiment / "params.yaml").read_bytes()
    with pytest.raises(envrig.EnvrigError, match="an experiment already"):
        envrig.Experiment.create(experiment)
    with pytest.raises(envrig.EnvrigError, match="Did you mean 'signal'"):
        envrig.Experiment(experiment).run({"env": {"max_steps": 9}, "designer": {"objective": "signa"}})
    with pytest.raises(envrig.EnvrigError, match="%%writefile"):
        envrig.Experiment(experiment).run({"agent.kind": lambda env, skills: None})
    assert (experiment / "params.yaml").read_bytes() == before


@pytest.mark.slow
@pytest.mark.full
def test_own_async_roles_with_a_model_and_a_second_agent_run_from_an_event_loop(capsys):
    experiment = envrig.Experiment.create("my desk", preset="custom")
    (experiment.folder / "roles.py").write_text(ROLES)
    arms = [{"name": "quitter", "agent": {"kind": "roles:Quitter"}}, {"name": "big", "agent": {"llm": {"model": "l"}}}]
    arms += [{"name": "plain", "episodes": "baseline", "miner": {"kind": "offline"}}]
    params = {"agent.kind": "roles:Clerk", "designer.kind": "roles:Tutor", "miner.kind": "roles:Tutor"}
    params |= {"env.train_tasks": 3, "env.eval_tasks": 4, "baseline.rollouts": 2, "extra_arms": arms, "llm.model": "m"}

    async def notebook(**more):
        return experiment.run(params | more)

    with ScriptedEndpoint(lambda body: str(body["seed"])) as server:
        params["llm.base_url"] = server.url
        assert experiment.estimate(params).stages["tokens"].max() > 0 and not server.requests
        first = asyncio.run(notebook())
        assert "baseline: 6 rollouts run" in capsys.readouterr().err
        calls = first.sql("SELECT call_id, role, stage, model FROM llm_calls")
        assert calls.height == len(server.requests)
        assert set(calls.select("role", "model").rows()) == {
            *((role, "m") for role in ("agent", "designer", "miner", "check")),
            *((role, "l") for role in ("big.agent", "check")),
        }
        assert first.episodes.filter(arm="quitter")["ending"].to_list() == ["gave_up"] * 4
        assert set(first.skills.filter(title="Check first")["arm"]) == {"original", "reshaped"}

        # A clone has no journal, and its stages run again from what the outputs hold.
        (experiment.folder / ".envrig" / "journal.sqlite").unlink()
        (experiment.folder / "dvc.lock").unlink()
        again = asyncio.run(notebook(**{"retrieval.top_k": 3}))
        assert (
            again.sql("SELECT call_id, role, stage, model FROM llm_calls").sort("call_id").equals(calls.sort("call_id"))
        )
        assert calls.height == len(server.requests)
        assert experiment.request(calls["call_id"][0]) in server.requests

    with pytest.raises(envrig.EnvrigError, match="no usable reply"):
        experiment.run({"llm.model": "gone", "llm.retries": 0})
    assert list(experiment.runs()) == ["run1", "run2"] and first.episodes.height
    logs = sorted((experiment.folder / ".envrig" / "logs").iterdir())
    assert len(logs) == 3 and "the stage report starts" in logs[0].read_text()
