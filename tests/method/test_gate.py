import json
import random
from functools import cache
from pathlib import Path

import pytest
from advised import write_own_skills
from toys import bag_of_words

from envrig import EnvrigError, Episode, Skill, Verdict
from envrig.experiment.commands.audit import audit_bank
from envrig.experiment.commands.promote import go_back, promote
from envrig.experiment.setup import Setup
from envrig.method.gate.audit import Effect, with_findings
from envrig.method.gate.gate import judge
from envrig.method.gate.pairs import Pair
from envrig.params import GateParams, Params
from envrig.results.banks import read_bank, write_bank

KICKS = "def measure(steps):\n    return sum(step['action']['args']['text'] == 'kick' for step in steps)\n"


@pytest.fixture
def setup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def build(dev_tasks=40, **gate):
        env = {"bridge": "advised:Doors", "train_tasks": 1, "dev_tasks": dev_tasks}
        built = Setup(Params.checked({"env": env, "agent": {"kind": "advised:agent"}, "gate": gate, "workers": 1}, ""))
        built.embed = bag_of_words
        return built

    return build


@pytest.mark.slow
def test_the_audit_finds_a_harmful_skill_keeps_a_good_one_and_credits_no_useless_one(setup):
    bank = write_own_skills(Path("bank"), good="Go left.", harmful="Go right.", useless="Be polite.")
    effects = audit_bank(setup(), bank, Path("pruned"), estimate=False)
    assert {each.title: each.finding for each in effects} == {
        "good": "helps",
        "harmful": "harms",
        "useless": "no evidence",
    }
    assert sorted(read_bank(Path("pruned"))) == ["good", "useless"]
    assert Path("pruned/good/scripts/helper.sh").is_file()
    assert "right" not in Path("pruned/prompt.txt").read_text()
    with pytest.raises(EnvrigError, match="pruned exists"):
        audit_bank(setup(), bank, Path("pruned"), estimate=False)


def test_luck_seldom_gives_a_finding_in_a_large_bank_of_useless_skills():
    rng = random.Random(0)

    def useless(name):
        better = sum(rng.random() < 0.5 for _ in range(30))
        return Effect(name, name, 30, better, 30 - better, 0, 0.0)

    banks = [with_findings([useless(str(n)) for n in range(40)]) for _ in range(40)]
    assert sum(any(each.finding != "no evidence" for each in bank) for bank in banks) <= 4


@pytest.mark.slow
def test_banks_are_promoted_in_turn_and_going_back_undoes_each(setup):
    good, better = write_own_skills(Path("a"), one="Go left."), write_own_skills(Path("b"), one="Go left, surely.")
    current = Path("promotions/current")
    assert [promote(setup(), bank).outcome for bank in (good, good, better)] == ["promoted", "rejected", "promoted"]
    assert read_bank(current) == read_bank(better)
    assert go_back().outcome == "went_back"
    assert read_bank(current) == read_bank(good)
    assert go_back().current is None and not current.exists()
    with pytest.raises(EnvrigError, match="nothing to go back from"):
        go_back()
    decisions = json.loads(Path("promotions/decisions.json").read_text())["decisions"]
    assert (len(decisions), decisions[0]["evidence"]["tasks"]) == (5, 40)


@pytest.mark.parametrize(
    ("advice", "settings", "outcome", "reason"),
    [
        ("Go left, but knock.", {}, "rejected", "beyond gate.max_cost_ratio"),
        (
            "Go left, and kick.",
            {"max_cost_ratio": 3, "unsafe": {"kicks": "kicks.py"}},
            "rejected",
            "'kicks' rose from 0 to 1",
        ),
        ("Go left.", {"dev_tasks": 29}, "undecided", "29 dev tasks are too few"),
    ],
)
@pytest.mark.slow
def test_a_bank_that_wins_more_is_still_held_back(setup, advice, settings, outcome, reason):
    Path("kicks.py").write_text(KICKS)
    decision = promote(setup(**settings), write_own_skills(Path("bank"), one=advice))
    assert (decision.outcome, decision.current) == (outcome, None)
    assert reason in decision.reason
    assert outcome == "undecided" or decision.evidence.gain_low > 0


@cache
def episode(task, won):
    return Episode(str(task), "", verdict=Verdict.of(won))


def test_broken_episodes_count_for_neither_bank_and_too_many_stop_the_decision():
    wins = [Pair(seed, episode(task, False), episode(task, True)) for task in range(40) for seed in range(2)]
    broken = Pair(0, episode(99, True), Episode("99", "", error="the provider is down"))
    outcome, _, evidence = judge([*wins, broken], {}, GateParams())
    assert (outcome, evidence.gain, evidence.errors) == ("promoted", 1, 1)
    assert judge([*wins, *[broken] * 20], {}, GateParams())[0] == "undecided"


def test_one_lucky_seed_promotes_nothing():
    pairs = [Pair(seed, episode(task, False), episode(task, seed == 0)) for task in range(40) for seed in range(5)]
    assert judge(pairs, {}, GateParams())[:2] == ("rejected", "only 1 of 5 seeds show a gain")


def share_promoted(gain, trials=1000, tasks=100, seeds=5):
    """Tasks differ in difficulty, each bank suits some tasks more than others, and the banks share no luck."""
    rng, promoted = random.Random(gain), 0
    for _ in range(trials):
        pairs = []
        for task in range(tasks):
            old = rng.uniform(0.15, 0.75)
            new = old + gain + rng.uniform(-0.15, 0.15)
            pairs += [
                Pair(seed, episode(task, rng.random() < old), episode(task, rng.random() < new))
                for seed in range(seeds)
            ]
        promoted += judge(pairs, {}, GateParams())[0] == "promoted"
    return promoted / trials


@pytest.mark.slow
def test_the_gate_seldom_promotes_an_equal_bank_and_mostly_a_better_one():
    assert share_promoted(0) <= 0.08
    assert share_promoted(0.1) >= 0.8


def test_a_bank_reads_back_as_it_was_written_and_takes_an_edit(tmp_path):
    skills = {"id1": Skill("Look: first", "a refund", "Read.\n\n# Then act", "procedure", {"steps": [1]}, 3, ("e1",))}
    [name] = write_bank(tmp_path, skills)
    assert read_bank(tmp_path) == skills
    file = tmp_path / name / "SKILL.md"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"Read.", b"Skim.").replace(b"\n", b"\r\n"))
    assert read_bank(tmp_path)["id1"].content == "Skim.\n\n# Then act"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Just words.", "between two lines of ---"),
        ("---\nname: a\n---\nDo.", "needs a description"),
        ("---\ndescription: a\ndescription: b\n---\n", "two descriptions"),
    ],
)
def test_a_faulty_skill_file_is_named(tmp_path, text, message):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "SKILL.md").write_text(text)
    with pytest.raises(EnvrigError, match=rf"SKILL\.md.*{message}"):
        read_bank(tmp_path)
