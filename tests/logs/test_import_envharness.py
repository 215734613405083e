import json
import shutil

import pytest
from experiments import all_rows, call, sql
from toys import Counting, Scripted

import envrig
from envrig.logs.importing.adapter import as_contract, flaws_of


@pytest.fixture
def samples(real_data):
    return real_data("envharness-formats")


@pytest.mark.slow
def test_the_references_own_files_land_in_a_store_once(samples, tmp_path):
    store = ("--store", "my [old] runs.duckdb")
    done = call(tmp_path, "envrig", "import", str(samples), *store)
    assert "Added 18 episodes" in done.stdout
    assert "ValueError: boom" in done.stdout
    assert "Added 0 episodes, 0 wrappers, 0 skills" in call(tmp_path, "envrig", "import", str(samples), *store).stdout
    outcomes = {
        row["outcome"]: row["n"]
        for row in sql(tmp_path, "SELECT outcome, count(*) AS n FROM episodes GROUP BY ALL", *store)
    }
    assert (outcomes["error"], sum(outcomes.values())) == (9, 18)
    [usable] = sql(tmp_path, "SELECT rollouts, successes FROM wrappers WHERE status = 'imported'", *store)
    assert usable == {"rollouts": 3, "successes": 2}
    assert len(sql(tmp_path, "FROM wrappers WHERE status = 'flagged' AND reason LIKE '%best effort%'", *store)) == 1
    assert len(sql(tmp_path, "FROM steps WHERE env_action IS NULL", *store)) == 3
    assert sql(tmp_path, "FROM skills JOIN episode_skills USING (skill_id) JOIN episodes USING (episode_id)", *store)


RULES = """import re
class _Rules(Rules):
    def __init__(self, inner):
        super().__init__(inner)
        self.asked = False

    def filter_action(self, action, env_state):
        if action.kwargs.get("text") == "submit" and not self.asked:
            self.asked = True
            return Blocked(reason=f"at step {env_state.step_count}, with {env_state.count}: sure?")
        return action

    def filter_observation(self, obs, env_state):
        listed = [each for each in obs.data["admissible_commands"] if each != "down"]
        return Observation(text=self.shout(obs.text), data={"admissible_commands": listed})

    def shout(self, text):
        return text.upper()
"""


def test_their_rules_run_in_our_sandbox_as_they_ran_in_theirs():
    episode = envrig.play(Scripted("up", "submit", "submit"), envrig.wrap(Counting(), as_contract(RULES)), "to-1")
    assert (episode.error or episode.outcome) == "success"
    assert episode.steps[1].observation.text == "[BLOCKED] AT STEP 1, WITH 1: SURE?"
    assert episode.steps[0].observation.actions == ["submit", "up"]


def rules(method):
    return f"class _Rules(Rules):\n    {method}"


@pytest.mark.parametrize(
    ("code", "flaw"),
    [
        (RULES, None),
        ("class _Mutation(MutationLayer):\n    def filter_action(self, action, env_state): return action", None),
        (rules("def setup_initial_state(self, env_state): pass"), "setup_initial_state, which is never called"),
        (rules("def evaluate(self): return self.inner.evaluate()"), "self.inner"),
        (rules("def filter_action(self, a, s): return a if s.won else a"), "env_state.won"),
        (rules("def modify_transition(self, a, r, s): return EnvResponse(r.observation, 100, True, False)"), "reward"),
        (rules("def filter_action(self a): pass"), "SyntaxError"),
        ("import pathlib\npathlib.Path('canary').write_text('x')\n" + rules("pass"), "loading"),
    ],
)
def test_code_that_cannot_run_or_is_never_called_is_flagged_by_name(code, flaw, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flaws = "; ".join(flaws_of(code, []))
    assert flaw in flaws if flaw else not flaws
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_bad_line_is_named_the_rest_is_kept_and_a_rebuilt_store_keeps_it(experiment):
    before = all_rows(experiment)["results"]
    game = "/data/json_2.1.1/train/pick-Mug-None-Desk-1/trial_T1/game.tw-pddl"
    entry = {"game_file": game, "rules_code": RULES, "in_env_actions": [{"name": "do", "kwargs": {"text": "look"}}]}
    lines = [json.dumps(entry), '{"game_file": "cut', json.dumps({"game_file": game}), '{"what": 1}']
    (experiment / "corpus.jsonl").write_text("\n".join(lines))
    done = call(experiment, "envrig", "import", "corpus.jsonl", check=False)
    assert "line 2: not valid JSON" in done.stderr
    assert "line 4: it is no log" in done.stderr
    call(experiment, "envrig", "run")
    [row] = sql(experiment, "SELECT wrapper_id, task_id FROM wrappers WHERE status = 'imported'")
    assert row["task_id"] == "train/pick-Mug-None-Desk-1/trial_T1"
    assert all_rows(experiment)["results"] == before
    call(experiment, "envrig", "export", "wrappers", "out")
    assert len(envrig.Wrapper.load(experiment / "out" / f"{row['wrapper_id']}.json").layers) == 2

    shutil.copy(experiment / "params.yaml", experiment / "other.duckdb")
    call(experiment, "envrig", "import", "corpus.jsonl", "--store", "other.duckdb", check=False)
    assert (experiment / "other.duckdb").read_bytes() == (experiment / "params.yaml").read_bytes()
