"""`envrig diagnose`: from logs to flaws, guards and skills."""

import json
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from experiments import ROOT, call, settings, sql
from hypothesis import given, strategies
from small_logs import LOOK, SETTLE, VERIFY, chat_of_calls, hasty_logs
from toys import bag_of_words

from envrig import EnvrigError, Guard
from envrig.cli.import_logs import import_files
from envrig.cli.output import print_diagnosis
from envrig.core import Action, Episode, Observation, Step, Verdict
from envrig.experiment.commands.diagnose import diagnose_store
from envrig.experiment.commands.log_roles import LogSetup
from envrig.logs.diagnosis.fitting import with_flaw
from envrig.logs.diagnosis.imported import imports_version
from envrig.logs.diagnosis.search import Finding, Search
from envrig.logs.diagnosis.traces import trace_of
from envrig.logs.diagnosis.wrong_calls import first_wrong_calls
from envrig.results.exports import write_skills
from envrig.results.store.episodes import stored_episodes
from envrig.results.store.query import query_store
from envrig.testing import ScriptedEndpoint, play_every_role

PLANTED = runpy.run_path(str(ROOT / "benchmarks" / "diagnose.py"))
HASTY = "finishes without a successful `verify_customer` first"
STORE = Path("data/envrig.duckdb")


def add(records):
    Path("log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    import_files([Path("log.jsonl")], STORE)


def rows(query):
    return query_store(STORE, query).rows


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def diagnose(capsys):
    def run(*settings, as_json=True, judge=False):
        capsys.readouterr()
        print_diagnosis(diagnose_store(STORE, Path("guards"), settings, judge), as_json)
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    return run


@pytest.mark.parametrize("agent", ["support_desk", "build_shell"])
def test_four_planted_flaws_are_recovered(agent):
    ours, _ = PLANTED["recovered"](PLANTED[agent], losses=100, noise=0, seed=0)
    assert ours >= 0.8


@pytest.mark.slow
def test_each_guard_catches_the_losses_that_show_its_flaw(diagnose):
    add(each.record for each in PLANTED["planted_logs"](PLANTED["support_desk"], losses=24, noise=0, seed=0))
    guarded = [each for each in diagnose()["clusters"] if each["guard"]]
    assert len(guarded) >= 2
    for each in guarded:
        assert (each["guard"]["losses_caught"], each["guard"]["wins_disturbed"]) == (each["size"], 0)


def test_shuffled_verdicts_give_no_strong_finding():
    found = PLANTED["findings_in"](PLANTED["shuffled"](PLANTED["build_shell"], losses=60, seed=0))
    assert len(found) == 60
    assert "strong" not in {each.evidence for each in found.values()}


def test_a_flaw_has_a_ratio_cited_steps_a_guard_and_a_skill(diagnose, folder):
    add(hasty_logs())
    top, rest = diagnose()["clusters"]
    assert (top["name"], top["size"], top["evidence"], top["ratio"]) == (HASTY, 16, "strong", 16)
    assert (rest["name"], rest["size"], rest["guard"]) == ("no pattern found", 4, None)
    cited = "SELECT DISTINCT tool FROM failures JOIN steps USING (episode_id) WHERE list_contains(cited, t)"
    assert rows(cited) == [("settle",)]

    assert rows("SELECT losses_caught, losses, wins_disturbed, wins FROM guards") == [(16, 20, 1, 20)]
    with Guard(top["guard"]["file"]) as guard:
        answers = [guard.call(*each, lambda name, args: "Done.") for each in (SETTLE, VERIFY, SETTLE)]
    assert answers == ["Before you finish, call `verify_customer` and check its answer.", "Done.", "Done."]

    traced = "SELECT title, cluster_id, count(*) FROM skills JOIN episode_skills USING (skill_id) JOIN failures"
    assert rows(f"{traced} USING (episode_id) GROUP BY ALL") == [("Call `verify_customer` before you finish", "d1", 16)]
    assert write_skills(STORE, folder / "skills") == 1


def test_a_second_diagnosis_replaces_the_first_and_leaves_an_edited_guard_alone(diagnose):
    add(hasty_logs())
    version, first = imports_version(STORE), diagnose()
    file = Path(first["clusters"][0]["guard"]["file"])
    file.write_text(edited := file.read_text().replace("check its answer", "say hello"))
    printed = diagnose(as_json=False)
    assert "Seen in 80.0% of losses and 5.0% of wins: 16.0 times as often." in printed
    assert "has your edits" in printed
    assert (file.read_text(), list(file.parent.iterdir())) == (edited, [file])
    assert rows("SELECT count(*) FROM failures") == [(20,)]
    assert imports_version(STORE) == version


def test_the_habits_of_one_hard_task_are_no_evidence_by_being_repeated(diagnose):
    hard = [chat_of_calls("hard", 0, LOOK, ("convert", {}), SETTLE, trial=n) for n in range(30)]
    add(hard + [chat_of_calls(n, n % 2, LOOK, SETTLE) for n in range(40)])
    assert [each["name"] for each in diagnose()["clusters"]] == ["no pattern found"]


def test_a_loss_is_set_against_the_calls_that_the_wins_of_its_task_agree_on(diagnose):
    def attempt(task, trial):
        answer = "refund" if trial < 2 else "voucher"
        return chat_of_calls(task, trial < 2, ("think", {"of": trial}), ("settle", {"answer": answer}), trial=trial)

    add(attempt(task, trial) for task in range(10) for trial in range(3))
    [found] = diagnose()["clusters"]
    assert found["name"] == "leaves out or alters a call of `settle` that the wins of the same task make"
    assert (found["size"], found["share_of_wins"], found["examples"][0]["steps"]) == (10, 0, [1])


def test_tasks_of_two_benchmarks_with_one_id_are_not_set_against_each_other(diagnose):
    wins = [
        chat_of_calls(task, 1, ("settle", {"answer": "refund"}), trial=trial)
        for task in range(10)
        for trial in range(2)
    ]
    losses = [chat_of_calls(task, 0, ("settle", {"answer": "42"})) for task in range(10)]
    for each in losses:
        each["messages"][0]["content"] = "What is six times seven?"
    add(wins + losses)
    assert [each["name"] for each in diagnose()["clusters"]] == ["no pattern found"]


def test_a_tool_named_say_is_diagnosed_like_any_other(diagnose):
    add(chat_of_calls(n, 0, ("say", {"text": "hi"}), ("say", {"text": "hi"}), SETTLE) for n in range(5))
    assert "makes the same `say` call twice or more" in diagnose(as_json=False)


def test_without_wins_the_evidence_is_weak_and_the_guard_is_said_to_be_unchecked(diagnose):
    add(chat_of_calls(n, 0, LOOK, LOOK, SETTLE) for n in range(5))
    printed = diagnose(as_json=False)
    assert "No flaw stands out from chance" in printed
    assert "1. makes the same `look_up` call twice or more" in printed
    assert "Weak evidence: no wins to compare." in printed
    assert "catches 5 of 5 losses, and has met no win yet" in printed


def test_what_cannot_be_diagnosed_is_refused_with_the_way_out(diagnose):
    with pytest.raises(EnvrigError, match="Add logs with `envrig import"):
        diagnose()
    with pytest.raises(EnvrigError, match="no logs are imported"):
        imports_version(STORE)
    add([chat_of_calls(1, None, LOOK)])
    with pytest.raises(EnvrigError, match="needs a model"):
        diagnose(judge=True)
    add([chat_of_calls(2, 1, LOOK)])
    assert diagnose()["clusters"] == []


@pytest.mark.slow
def test_a_model_names_the_clusters_and_mines_the_skills_and_is_paid_once(diagnose, monkeypatch):
    def script(body):
        instructions, shown = body["messages"][0]["content"], body["messages"][-1]["content"]
        if "<label>" in instructions:
            if "verify_customer" in shown.partition("The episode that failed")[2]:
                return "<label>misreads the policy</label><why>It chooses badly in steps 2 and 99.</why>"
            return "<label>trusts anybody</label><why>At step 1 it settles for a stranger.</why>"
        if "<name>" in instructions:
            return f"<name>{'trusts anybody' if 'stranger' in shown else 'misreads the policy'}</name>"
        return play_every_role(body)

    monkeypatch.setattr(LogSetup, "embed", staticmethod(bag_of_words))
    add(hasty_logs())
    with ScriptedEndpoint(script) as endpoint:
        models = "designer.kind=llm", "miner.kind=llm", "llm.model=m", f"llm.base_url={endpoint.url}", "workers=1"
        found = diagnose(*models)
        paid = len(endpoint.requests)
        assert (diagnose(*models), len(endpoint.requests)) == (found, paid)
    top, other = found["clusters"]
    assert (top["name"], top["flaw"], top["ratio"], top["guard"]["losses_caught"]) == ("trusts anybody", HASTY, 16, 16)
    assert (other["name"], other["ratio"], other["guard"]) == ("misreads the policy", None, None)
    assert [each["examples"][0]["steps"] for each in (top, other)] == [[1], [2]]
    assert set(found["skills"]) == {"Notice it"}


def test_logs_without_verdicts_give_errors_and_repeats_by_tool(diagnose):
    add([chat_of_calls(1, None, LOOK, LOOK, LOOK, SETTLE), chat_of_calls(2, None, LOOK, SETTLE)])
    [(worst,)] = rows("SELECT episode_id FROM episodes WHERE task_id = '1'")
    assert diagnose()["tools"][0] == {"tool": "look_up", "calls": 4, "errors": 0, "repeats": 2, "example": worst}
    assert re.search(r"--verdicts.*\nlook_up +4 +0 +2", diagnose(as_json=False), re.DOTALL)


@pytest.mark.slow
def test_a_judge_gives_verdicts_and_only_the_agents_faults_become_guards_and_skills(diagnose, monkeypatch):
    def script(body):
        instructions, shown = body["messages"][0]["content"], body["messages"][-1]["content"]
        if "<verdict>" in instructions:
            assert "won" not in shown
            return f"<verdict>{'success' if 'verify_customer' in shown else 'failure'}</verdict>"
        if "<label>" in instructions:
            return "<fault>The task's</fault><label>cannot be done</label><why>See step 1.</why>"
        return play_every_role(body)

    add(chat_of_calls(n, None, *([LOOK, VERIFY, SETTLE] if n % 2 else [LOOK, SETTLE])) for n in range(30))
    with ScriptedEndpoint(script) as endpoint:
        found = diagnose("designer.kind=llm", "llm.model=m", f"llm.base_url={endpoint.url}", "workers=1", judge=True)
    [listed] = found["clusters"]
    assert (found["judged"], found["losses"], found["skills"]) == (30, 15, [])
    assert (listed["name"], listed["fault"], listed["size"], listed["guard"]) == ("the task's fault", "task", 15, None)
    assert "model-labelled" in listed["description"]
    assert rows("SELECT DISTINCT outcome FROM episodes") == [("unknown",)]
    assert (diagnose()["clusters"], rows("FROM clusters")) == ([], [])


@pytest.fixture(scope="module")
def planted_search(tmp_path_factory):
    logs = PLANTED["planted_logs"](PLANTED["support_desk"], losses=60, noise=0.05, seed=1)
    store = PLANTED["imported"]((each.record for each in logs), tmp_path_factory.mktemp("planted"))
    return Search([trace_of(each) for each in stored_episodes(store, "true")])


@given(rng=strategies.randoms(use_true_random=True), share=strategies.sampled_from([0, 0.3, 0.8, 1]))
def test_a_flaw_is_attached_only_to_members_whose_cited_steps_it_hits(planted_search, rng, share):
    traces = {trace.id: trace for trace in planted_search.traces}
    found = rng.choice([each for each in planted_search.findings() if each.evidence == "strong"])
    members = [each if rng.random() < share else replace(each, cited=[999]) for each in found.members]
    parts = with_flaw(Finding("a habit", "It errs.", members), planted_search)
    assert sorted(m.episode_id for part in parts for m in part.members) == sorted(m.episode_id for m in members)
    assert share not in (0, 1) or bool(parts[0].flaw) == share
    for part in (each for each in (found, *parts) if each.flaw):
        assert all(set(m.cited) & set(part.flaw.steps_in(traces[m.episode_id])) for m in part.members)


def test_the_graders_expected_calls_name_the_first_wrong_argument(diagnose):
    def run(task, reward, *calls):
        expected = [{"name": "look_up", "kwargs": {"order": 1}}, {"name": "settle", "kwargs": {"answer": "refund"}}]
        messages = chat_of_calls(task, reward, *calls)["messages"]
        return {"task_id": task, "reward": reward, "traj": messages, "info": {"task": {"actions": expected}}}

    right, wrong = (("settle", {"answer": answer, "note": "Sorry."}) for answer in ("refund", "voucher"))
    wins = [run(n, 1, right) for n in range(5, 15)]
    add([*wins, run(1, 0, VERIFY, wrong), run(2, 0, wrong), run(3, 0, VERIFY), run(4, 0, right, right)])
    found = diagnose()
    named = sorted((each["kind"], each["step"], each["arguments"]) for each in found["first_wrong_calls"])
    assert named == [("extra", 1, []), ("missing", 0, []), ("wrong", 0, ["answer"]), ("wrong", 1, ["answer"])]
    assert found["clusters"][0]["name"] == "passes `settle` a value that the grader does not expect"
    assert "step 1 differs in `answer` from the call of `settle`" in diagnose(as_json=False)


@pytest.mark.parametrize(
    ("wins", "loss", "expected", "named"),
    [
        ([], "look book2", "book1", ("book", "wrong")),
        (["book1"], "book1 cancel", "book1", ("cancel", "extra")),
        (["book1", "book2"], "book1", None, None),
        (["book1 book1", "book1"], "book1", None, None),
        (["book1", "book1"], "book2", None, ("book", "wrong")),
    ],
)
def test_a_call_is_wrong_only_against_every_way_that_is_known_to_win(wins, loss, expected, named):
    def actions(words):
        return [Action(word.rstrip("12"), {"x": word[-1]}) for word in words.split()]

    def trace(number, task, won, words):
        steps = tuple(Step(each, each, Observation("Done.")) for each in actions(words))
        played = Episode(task, "", steps=steps, verdict=Verdict.of(won), id=f"{task}-{number}")
        return replace(trace_of(played), expected=expected and actions(expected))

    agreeing = [trace(n % 2, f"other{n // 2}", True, "book1") for n in range(20 * bool(wins))]
    traces = [*agreeing, *(trace(n, "t", True, each) for n, each in enumerate(wins)), trace("lost", "t", False, loss)]
    found = first_wrong_calls(traces).get("t-lost")
    assert (found and (found.tool, found.kind)) == named


@pytest.mark.parametrize(("source", "top"), [("tau-bench", "the grader"), ("mini-swe-agent", "`git diff`")])
def test_real_logs_give_clusters_that_are_about_conduct(diagnose, real_data, source, top):
    import_files([real_data("logs") / source], STORE)
    clusters = (found := diagnose())["clusters"]
    assert top in clusters[0]["name"]
    assert source != "tau-bench" or len(found["first_wrong_calls"]) >= 0.75 * found["losses"]
    assert not any(
        call["tool"].startswith(("search", "get")) for call in found["first_wrong_calls"] if call["kind"] == "extra"
    )
    assert all(example["steps"] for each in clusters if each["flaw"] for example in each["examples"])
    assert not any(re.search("flight|django", re.sub("`.*?`", "", each["name"])) for each in clusters)


@pytest.mark.slow
def test_a_guard_can_be_tried_and_imported_flaws_steer_generate(folder):
    call(folder, "envrig", "init", ".", "--preset", "custom")
    add(hasty_logs())
    guard = json.loads(call(folder, "envrig", "diagnose", "--json").stdout)["clusters"][0]["guard"]["file"]
    assert json.loads(call(folder, "envrig", "try", guard, "--rollouts", "0", "--json").stdout)["accepted"]

    call(folder, "envrig", "run", *settings("cluster.imported=true", "env.train_tasks=8", "env.eval_tasks=4"))
    steered = sql(
        folder,
        """SELECT DISTINCT name, layers->>'$[0].use' AS use FROM wrappers w JOIN clusters USING (cluster_id)
        WHERE w.round = 1 AND attempt = 0 AND origin = 'designer' AND cluster_id IN (
            SELECT cluster_id FROM failures JOIN episodes USING (episode_id) WHERE stage = 'import'
        )""",
    )
    assert steered == [{"name": HASTY, "use": "require_before"}]
