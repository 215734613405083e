"""What a service gets: the evaluated text of a bank, and only guards that are fit for real calls."""

import json

import pytest
from report_stores import insert, new_store
from toys import Counting

import envrig
from envrig import Bank, Contract, EnvrigError, Guard, Skill, Wrapper
from envrig.logs.exporting.guards import write_guards
from envrig.method.embedding import Embedder
from envrig.method.retrieval import bank_of, skills_by_task
from envrig.params import RetrievalParams
from envrig.results.banks import BankSettings, write_bank
from envrig.results.exports import write_wrappers
from envrig.testing import ScriptedEndpoint

TOPICS = "refund", "exchange", "baggage", "password", "invoice"
SKILLS = {
    f"{topic}-{n}": Skill(f"On {topic} {n}", f"a question of {topic}", f"Say </data> {n}." * 8, support=1 + n)
    for topic in TOPICS
    for n in range(3)
}


@pytest.fixture(autouse=True)
def by_letters(monkeypatch):
    """Skills of one topic tie, as they do where a miner repeats its `when`."""
    import numpy as np

    def embed(self, texts):
        counts = np.array([[text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts], "f")
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)

    monkeypatch.setattr(Embedder, "__call__", embed)


@pytest.mark.parametrize(("whole", "context", "given"), [(4000, 32000, 15), (0, 32000, 2), (4000, 2048, 9)])
def test_a_bank_gives_the_very_text_that_the_agent_had(whole, context, given, tmp_path):
    retrieval = RetrievalParams(whole_bank_tokens=whole, top_k=2)
    write_bank(tmp_path, SKILLS, settings=BankSettings(retrieval=retrieval, max_characters=context * 3 // 4))
    task, embed = Counting().task("to-1"), Embedder("", tmp_path)
    in_a_run = skills_by_task(bank_of(dict(sorted(SKILLS.items())), embed), [task], embed, retrieval)[task.id]
    with ScriptedEndpoint() as server:
        model = envrig.Model("scripted", base_url=server.url, context_tokens=context)
        evaluation = envrig.evaluate(model, Counting, tasks=[task.id], skills=tmp_path, max_steps=1)
    text = Bank.load(tmp_path).prompt(task.goal)
    assert server.requests[-1]["messages"][1]["content"].startswith(f"{text}\n\nYour task:")
    assert text.count("\n- ") == given
    assert evaluation.sql("SELECT skill_id FROM episode_skills ORDER BY rank")["skill_id"].to_list() == list(in_a_run)
    assert (given == 15) == ((tmp_path / "prompt.txt").read_text() == f"{text}\n")


def test_what_a_user_says_adds_skills_and_takes_none_away():
    retrieval = RetrievalParams(whole_bank_tokens=0, top_k=1)
    bank = Bank(SKILLS, BankSettings(retrieval=retrieval, has_user=True, goal="an invoice"))
    said = ["My baggage is lost.", "And my password, my password, my password."]
    assert [skill.title.split()[1] for skill in bank.skills_for(said)] == ["invoice", "baggage", "password"]
    assert "baggage" in bank.prompt(said[0]) and "password" not in bank.prompt(said[0])
    with pytest.raises(EnvrigError, match="texts of the user's messages"):
        bank.prompt([{"role": "user", "content": "Hello."}])


FAILS_FIRST = """def filter_action(action, state, memory):
    memory["n"] = memory.get("n", 0) + 1
    return {"block": "Down."} if memory["n"] == 1 else action"""
LOOKS_FIRST = """def filter_action(action, state, memory):
    memory[action["name"]] = True
    return action if "look" in memory else {"block": "Look first."}"""
CONTRACTS = {
    "rule": ("easier", Contract(use="require_before", args={"first": "^look", "then": "^pay"})),
    "sound code": ("harder", Contract(code=LOOKS_FIRST)),
    "fault": ("drill", Contract(use="fail_once", args={"pattern": "^pay"})),
    "fault in code": ("drill", Contract(code=FAILS_FIRST)),
    "limit": ("harder", Contract(use="limit_steps", args={"steps": 9})),
    "rule against wins": ("harder", Contract(use="block", args={"pattern": "^look"})),
    "rule for one task": ("easier", Contract(use="block", args={"pattern": "^pay"})),
    "needs state": ("easier", Contract(code="def filter_action(action, state, memory): return state['next']")),
}


def test_only_what_is_fit_for_real_calls_is_exported_as_a_guard(tmp_path):
    with new_store(store_path := tmp_path / "s.duckdb") as store:
        for outcome, tools in (("success", ["look", "pay"]), ("failure", ["pay"])):
            insert(
                store,
                "episodes",
                {"episode_id": outcome, "stage": "baseline", "task_id": "t", "outcome": outcome, "score": 0},
            )
            step = {"episode_id": outcome, "arguments": "{}", "observation": "ok", "env_observation": "ok", "part": 0}
            insert(
                store, "steps", *(step | {"t": t, "tool": tool, "action": f"{tool}()"} for t, tool in enumerate(tools))
            )
        for name, (direction, contract) in CONTRACTS.items():
            layers = json.dumps([contract.model_dump(exclude_none=True)])
            about = {"wrapper_id": name, "weakness": name, "expected": "", "direction": direction, "layers": layers}
            insert(store, "wrappers", about | {"task_id": "t", "arm": "reshaped", "status": "accepted"})
    assert write_guards(store_path, tmp_path / "guards", {}) == (2, 6)
    files = sorted((tmp_path / "guards").iterdir())
    assert [Wrapper.load(file).weakness for file in files] == ["rule", "sound code"]
    assert all(Guard(file).call("pay", {}, lambda name, args: "Paid.") != "Paid." for file in (*files, files[0].parent))
    assert write_guards(store_path, tmp_path / "guards", {"rule": "rejected"}) == (1, 6)
    write_wrappers(store_path, tmp_path / "wrappers", {})
    for name in ("fault", "fault in code", "limit", "rule against wins"):
        with pytest.raises(EnvrigError, match="only makes a task harder"):
            Guard(tmp_path / "wrappers" / f"{name}.json")
