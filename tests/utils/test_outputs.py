"""No command writes over a user's work, and each can be run twice."""

import os
import shutil
from pathlib import Path

import pytest
from experiments import ROOT
from report_stores import insert, new_store
from typer.testing import CliRunner

from envrig import EnvrigError
from envrig.cli import app
from envrig.params.file import load_params, set_params

KEY = "sk-" + "a1B2" * 8
COMMANDS = {
    "skills": (["export", "skills", "out"], "out/*/SKILL.md"),
    "wrappers": (["export", "wrappers", "out"], "out/w.json"),
    "predictions": (["export", "predictions", "out"], "out/*.jsonl"),
    "report": (["report", "--output", "out/report.html"], "out/report.html"),
}
each_command = pytest.mark.parametrize(("command", "pattern"), COMMANDS.values(), ids=COMMANDS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def fill_store(text, skill_id="s", wrapper_id="w"):
    Path("s.duckdb").unlink(missing_ok=True)
    place = {"seed": 0, "round": 1, "arm": "reshaped"}
    skill = {"skill_id": skill_id, "kind": "lesson", "title": "Look", "when_to_use": "now", "content": text}
    wrapper = {"wrapper_id": wrapper_id, "status": "accepted", "weakness": text, "expected": "", "layers": "[]"}
    episode = {"episode_id": "e", "stage": "evaluate", "details": f'{{"prediction": "{text}"}}'}
    with new_store("s.duckdb") as store:
        insert(store, "skills", place | skill | {"support": 1})
        insert(store, "wrappers", place | wrapper)
        insert(store, "episodes", place | episode)


def envrig(*command):
    CliRunner().invoke(app, [*command, "--store", "s.duckdb"], catch_exceptions=False)


def names(folder="."):
    return sorted(each.name for each in Path(folder).iterdir())


def contents():
    return {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()}


@each_command
def test_an_unedited_export_is_replaced_and_an_edited_one_stops_the_whole_command(command, pattern):
    fill_store("first")
    envrig(*command)
    fill_store(f"second {KEY}")
    envrig(*command)
    [file] = Path().glob(pattern)
    assert "second" in file.read_text()
    file.write_text(file.read_text() + "mine")
    before = contents()
    fill_store("third")
    with pytest.raises(EnvrigError, match=f"overwrite {file}, .* Move or delete"):
        envrig(*command)
    assert contents() == before
    assert KEY not in str(before)


def test_a_prompt_of_the_users_own_is_kept_and_no_skill_is_written_beside_it():
    fill_store("first")
    Path("out").mkdir()
    Path("out/prompt.txt").write_text("mine")
    with pytest.raises(EnvrigError, match=r"prompt\.txt"):
        envrig("export", "skills", "out")
    assert names("out") == ["prompt.txt"] and Path("out/prompt.txt").read_text() == "mine"


def test_an_equal_export_from_elsewhere_is_taken_over_and_leaves_no_litter():
    fill_store("first")
    envrig("export", "skills", "out")
    shutil.rmtree("state")
    envrig("export", "skills", "out")
    fill_store("second")
    envrig("export", "skills", "out")
    assert sorted(file.name for file in contents()) == ["SKILL.md", "envrig.json", "prompt.txt"]
    assert names() == ["out", "s.duckdb", "state"]


def test_inside_an_experiment_an_export_is_known_without_the_home_folder(monkeypatch):
    Path(".envrig").mkdir()
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    for text in ("first", "second"):
        fill_store(text)
        envrig("export", "skills", "out")
    assert "second" in Path("out/prompt.txt").read_text()


def test_what_a_later_export_lacks_is_removed_unless_it_was_edited():
    for name in "abc":
        fill_store(name, skill_id=name, wrapper_id=name)
        envrig("export", "skills", "out")
        envrig("export", "wrappers", "out")
        if name == "a":
            [edited] = Path("out").glob("*/SKILL.md")
            edited.write_text(edited.read_text() + "mine")
    assert sorted(file.read_text().split()[-1] for file in Path("out").glob("*/SKILL.md")) == ["c", "mine"]
    assert edited.with_name("envrig.json").exists() and len(names("out")) == 4
    assert [file.name for file in Path("out").glob("*.json")] == ["c.json"]


def test_rewritten_params_stay_a_link_keep_their_mode_and_spare_a_file_of_a_like_name():
    shared = Path(shutil.copyfile(ROOT / "envrig/experiment/template/params.yaml", "shared.yaml"))
    shared.chmod(0o600)
    Path("params.yaml").symlink_to(shared)
    Path("params.partial").write_text("mine")
    set_params(Path("params.yaml"), ["workers=7"])
    assert Path("params.yaml").is_symlink() and load_params(shared).workers == 7
    assert shared.stat().st_mode & 0o777 == 0o600
    assert Path("params.partial").read_text() == "mine" and len(names()) == 3
