"""A bank that was mined from a rejected wrapper is withdrawn, and does not come back."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from report_stores import insert, new_store

from envrig import EnvrigError, Skill
from envrig.experiment import layout
from envrig.experiment.commands import promote as gate
from envrig.experiment.commands import review
from envrig.experiment.commands.audit import audit_bank
from envrig.experiment.rejections import read_start_banks
from envrig.experiment.setup import Setup
from envrig.flows import nightly
from envrig.params.file import load_params
from envrig.results.banks import read_bank, write_bank
from envrig.results.store.query import query_store

CURRENT = Path("promotions/current")


def build_store(*names):
    """Each name stands for a wrapper, and for its one episode."""
    layout.STORE.unlink(missing_ok=True)
    with new_store(layout.STORE) as store:
        insert(store, "episodes", *({"episode_id": f"in-{name}", "wrapper_id": name} for name in names))


@pytest.fixture
def setup(tmp_path, monkeypatch):
    """The banks a, b and c, each from the wrapper of its name, before a gate that lets all through."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gate, "_judged", lambda *_: ("promoted", "it is better", None))
    layout.DATA.mkdir()
    layout.PARAMS.write_text("env: {bridge: 'advised:Doors'}\nagent: {kind: 'advised:agent'}\n")
    build_store(*"abc")
    for name in "abc":
        write_bank(Path(name), {name: Skill(name, "always", "Go left.", sources=(f"in-{name}",))})
    return Setup(load_params(layout.PARAMS))


def promote(setup, names):
    return [gate.promote(setup, Path(name)) for name in names]


def reject(*names):
    review.record([], [SimpleNamespace(wrapper_id=name) for name in names], "")


def reject_by_hand(name):
    layout.reviews_path().write_text(json.dumps({"version": 1, "reviews": {name: {"decision": "rejected"}}}))


def test_a_rejection_withdraws_the_promoted_bank_at_once_for_the_last_sound_one(setup, capsys):
    promote(setup, "abc")
    reject("b", "c")
    assert list(read_bank(CURRENT)) == ["a"]
    assert "withdrawn" in capsys.readouterr().err
    reasons = query_store(
        layout.STORE, "SELECT reason FROM promotions WHERE outcome = 'went_back' ORDER BY number"
    ).rows
    assert [reason.split("rejected wrapper ")[1] for (reason,) in reasons] == ["c", "b"]


def test_going_back_passes_over_a_bank_from_a_rejected_wrapper(setup):
    promote(setup, "abc")
    reject("b")
    assert list(read_bank(CURRENT)) == ["c"]
    gate.go_back()
    assert list(read_bank(CURRENT)) == ["a"]


def test_a_named_bank_is_refused_also_when_the_store_has_lost_the_wrapper(setup):
    reject("a")
    build_store("b")
    with pytest.raises(EnvrigError, match="bank in a was mined from the wrapper a"):
        promote(setup, "a")
    with pytest.raises(EnvrigError, match="bank in a was mined from the wrapper a"):
        audit_bank(setup, Path("a"), Path("pruned"), estimate=True)
    assert list(read_start_banks({2: "b"})[2]) == ["b"]
    with pytest.raises(EnvrigError, match="Take round 3 out of start_banks"):
        read_start_banks({2: "b", 3: "a"})


def test_a_rejection_by_hand_takes_hold_at_the_next_promotion(setup):
    promote(setup, "a")
    reject_by_hand("a")
    assert promote(setup, "b")[0].previous is None
    build_store("b")
    with pytest.raises(EnvrigError, match="rejected"):
        promote(setup, "a")


def test_a_rejection_while_the_gate_plays_stops_the_promotion(setup, monkeypatch):
    monkeypatch.setattr(gate, "_judged", lambda *_: reject("a") or ("promoted", "it is better", None))
    assert promote(setup, "a")[0].outcome == "rejected" and not CURRENT.exists()


def test_what_is_promoted_is_what_played_though_the_folder_was_edited_meanwhile(setup, monkeypatch):
    [file] = Path("a").glob("*/SKILL.md")
    played = read_bank(Path("a"))

    def judged(*_):
        file.write_text(f"{file.read_text()}Or not.")
        return "promoted", "it is better", None

    monkeypatch.setattr(gate, "_judged", judged)
    promote(setup, "a")
    assert read_bank(CURRENT) == played


def test_a_night_goes_on_from_the_sound_banks(setup, monkeypatch):
    first, second = (f"promotions/banks/{each.current}" for each in promote(setup, "ab"))
    layout.PARAMS.write_text(f"{layout.PARAMS.read_text()}rounds: 4\nstart_banks: {{2: {first}, 3: {second}, 4: b}}\n")
    reject_by_hand("b")
    layout.PIPELINE.touch()
    said = {}
    monkeypatch.setattr(nightly, "reproduce_stages", lambda _: "stopped here")
    monkeypatch.setattr(nightly, "publish", lambda _, sections: said.update(sections))
    nightly.nightly.fn()
    assert load_params(layout.PARAMS).start_banks == {2: first, 3: first}
    assert list(read_bank(CURRENT)) == ["a"] and "withdrawn" in said["After the reviews"]


def test_a_file_of_the_users_in_the_place_of_the_link_is_kept(setup):
    CURRENT.parent.mkdir()
    for file in (CURRENT, spare := CURRENT.with_suffix(".partial")):
        file.write_text("mine")
    with pytest.raises(EnvrigError, match="Move it away"):
        promote(setup, "a")
    CURRENT.unlink()
    promote(setup, "a")
    assert spare.read_text() == "mine"
