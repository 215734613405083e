"""What only the whole pipeline shows: of secrets, of edits between its stages, and of work that travels."""

import shutil

import pytest
from experiments import call, commit, init, rollouts_run, settings, sql, stages_run
from small_experiment import DOOR, SPEAKER, readable

from envrig.testing import ScriptedEndpoint

pytestmark = pytest.mark.slow

KEY, PASSWORD = "sk-" + "Zq7" * 12, "pass-Zq7-word"
ROLES = """
import os, pathlib, envrig

class Designer:
    def diagnose(self, failure, peers, ask):
        open(os.environ["ASKED"], "a").write("diagnose ")
        return envrig.Diagnosis("guesses", "It guesses.")

    def name(self, diagnoses, ask):
        return "guesses"

    def propose(self, brief, ask):
        open(os.environ["ASKED"], "a").write("propose ")

class Miner:
    def study(self, task, episodes, replayer, ask):
        return episodes[0].opening.observation.text

    def distil(self, notes):
        if "EDIT" in os.environ:
            os.system(os.environ["EDIT"])
        return [envrig.Skill("Say it", "At a door.", notes[0])]
"""


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """Its tool shows a key, its bridge has a password, and all three roles are the user's own."""
    folder = tmp_path_factory.mktemp("whole") / "first"
    init(folder)
    opening = "f\"{os.environ['DESK_API_KEY']} {self.database}\""
    (folder / "door.py").write_text(DOOR.format(wanted='json.load(open("rules.json"))', opening=opening))
    (folder / "speaker.py").write_text(SPEAKER.format(first="pass", word='"open" if "0" not in env.goal else "no"'))
    (folder / "roles.py").write_text(ROLES)
    (folder / "rules.json").write_text('"open"')
    own = "env.bridge=door:Door", "agent.kind=speaker:play", "designer.kind=roles:Designer", "miner.kind=roles:Miner"
    sizes = "env.train_tasks=3", "baseline.rollouts=1", "gate.rollouts=2", "workers=1"
    envrig(folder, "run", *settings(*own, *sizes, f"env.database=postgres://app:{PASSWORD}@db/shop"))
    return folder


def envrig(folder, *words, program="envrig", **more):
    return call(folder, program, *words, DESK_API_KEY=KEY, ASKED=str(folder.parent / f"{folder.name}.log"), **more)


def test_no_secret_of_a_tool_or_an_option_is_in_any_file_but_the_users_params(played):
    for words in (("wins", "out/wins.jsonl"), ("episodes", "out/episodes"), ("skills", "out/skills")):
        call(played, "envrig", "export", *words)
    assert "[DESK_API_KEY]" in (played / "out" / "wins.jsonl").read_text()
    files = (path for path in played.rglob("*") if path.is_file() and not {".git", ".dvc"} & set(path.parts))
    assert [path.name for path in files if "Zq7" in readable(path)] == ["params.yaml"]


@pytest.mark.full
def test_an_audit_and_a_designers_answers_reach_a_clone_that_pulls_and_so_does_what_was_read(played, tmp_path):
    first, clone = shutil.copytree(played, tmp_path / "first"), tmp_path / "clone"
    (first / "door.py").write_text((first / "door.py").read_text() + "\n")  # a later revision of its files
    envrig(first, "run")
    assert rollouts_run(envrig(first, "audit")) == {"audit": 4}
    call(first, "dvc", "remote", "add", "--default", "shelf", str(tmp_path / "shelf"))
    commit(first)
    call(first, "dvc", "push")
    call(tmp_path, "git", "clone", str(first), "clone")
    call(clone, "dvc", "pull")
    assert stages_run(envrig(clone, "repro", "baseline", program="dvc")) == ["tasks"]
    assert rollouts_run(envrig(clone, "audit", "--output", "again")) == {"audit": 0}
    envrig(clone, "repro", "--force", "--single-item", "cluster", "generate", "report", program="dvc")
    assert (played.parent / "first.log").read_text() and not (tmp_path / "clone.log").exists()
    for folder in (first, clone):
        assert sql(folder, "SELECT count(DISTINCT episode_id) AS n FROM episodes WHERE stage = 'audit'") == [{"n": 4}]
    assert sql(clone, "FROM results ORDER BY ALL") == sql(played, "FROM results ORDER BY ALL")

    (clone / "rules.json").write_text('"no"')
    done = envrig(clone, "repro", "baseline", program="dvc")
    assert "rules.json has changed" in done.stderr and rollouts_run(done) == {"baseline": 3}


def test_an_edit_of_the_bridge_between_two_stages_stops_the_run(played, tmp_path):
    folder = shutil.copytree(played, tmp_path / "first")
    assert stages_run(envrig(folder, "repro", program="dvc")) == ["tasks"]
    edit = "sed -i 's/self.said ==/self.said !=/' door.py"
    done = envrig(folder, "run", "-S", "miner.max_replays=7", EDIT=edit, check=False)
    assert "door.py changed during the run" in done.stderr
    assert sql(folder, "FROM episodes ORDER BY ALL") == sql(played, "FROM episodes ORDER BY ALL")


@pytest.mark.slow
def test_a_run_in_which_no_reply_holds_an_action_stops_and_shows_one(tmp_path):
    call(tmp_path, "envrig", "init", ".", "--preset", "custom")
    with ScriptedEndpoint(lambda body: "I would rather talk.") as server:
        chosen = "agent.kind=llm", "llm.model=m", f"llm.base_url={server.url}", "env.train_tasks=2", "env.eval_tasks=2"
        assert "rather talk" in call(tmp_path, "envrig", "run", *settings(*chosen), check=False).stderr
