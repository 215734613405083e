"""Keeping a run reads the user's files, and never moves them."""

import hashlib
import os
from pathlib import Path

import pytest
from experiments import IDENTITY, call

from envrig import EnvrigError
from envrig.experiment.create import create_experiment
from envrig.experiment.presets import preset_named
from envrig.experiment.runs import choose_name, fetch_store, save_run, saved_runs

PIPELINE = "stages:\n  report:\n    cmd: 'true'\n    outs:\n    - data/envrig.duckdb: {persist: true}\n"
LOCK = """schema: '2.0'
stages:
  report:
    cmd: 'true'
    outs:
    - {{path: data/envrig.duckdb, hash: md5, md5: {}, size: 4}}
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def git(*words):
    return call(".", "git", *words, **IDENTITY).stdout


@pytest.fixture
def finished(tmp_path, monkeypatch):
    """A run in a subfolder of a repository, with an untracked dvc.lock, and work of the user's under way."""
    monkeypatch.chdir(tmp_path)
    git("init")
    write({"notes.txt": "old", "sub/dvc.yaml": PIPELINE, "sub/params.yaml": "seeds: [0]", "sub/.dvc/config": ""})
    write({".gitignore": "data/\ncache/\ntmp/\n*.pem\n"})
    git("add", ".")
    git("commit", "--message", "Start")
    write({"notes.txt": "staged"})
    git("add", ".")
    write({"notes.txt": "edited"})
    monkeypatch.chdir("sub")
    checksum = hashlib.md5(b"rows").hexdigest()
    write({"params.yaml": "seeds: [1]", "data/envrig.duckdb": "rows", "dvc.lock": LOCK.format(checksum)})
    write({f".dvc/cache/files/md5/{checksum[:2]}/{checksum[2:]}": "rows"})


def test_keeping_a_run_touches_neither_the_users_files_nor_their_index(finished, tmp_path):
    watched = [Path(name) for name in ("../notes.txt", "params.yaml", "../.git/index", "../.git/HEAD")]
    before = [(file.stat().st_ino, file.stat().st_mtime_ns, file.read_bytes()) for file in watched]
    save_run("run1")
    assert [(file.stat().st_ino, file.stat().st_mtime_ns, file.read_bytes()) for file in watched] == before
    kept = saved_runs()["run1"]
    assert [git("show", f"{kept}:{name}") for name in ("notes.txt", "sub/params.yaml")] == ["edited", "seeds: [1]"]
    assert fetch_store("run1", tmp_path).read_text() == "rows"


def test_a_kept_run_has_the_untracked_files_that_decide_it_and_no_secrets(finished):
    skill = "promotions/banks/b/one"
    decisive = ["reviews.json", "prompts/agent_task.jinja", "promotions/decisions.json", f"{skill}/SKILL.md"]
    others = [".env", "prompts/.env", f"{skill}/.env", f"{skill}/key.pem", ".dvc/config.local", "private.txt"]
    write(dict.fromkeys([*decisive, f"{skill}/helper.sh", *others], ""))
    save_run("run1")
    kept = set(git("ls-tree", "-r", "--name-only", saved_runs()["run1"]).split())
    assert kept == {*decisive, f"{skill}/helper.sh", "dvc.lock", "dvc.yaml", "params.yaml", ".dvc/config"}


@pytest.mark.slow
def test_dvc_takes_a_kept_run_for_its_own_with_what_the_gate_added_to_the_store(finished, tmp_path):
    write({"data/envrig.duckdb": "rows and a decision"})
    save_run("night1")
    assert fetch_store("night1", tmp_path).read_text() == "rows and a decision"
    assert "night1" in call(".", "dvc", "exp", "show", "--csv").stdout
    assert "seeds" in call(".", "dvc", "exp", "diff", "HEAD", "night1").stdout
    git("init", "--bare", str(remote := tmp_path / "remote.git"))
    git("remote", "add", "origin", remote.as_uri())
    write({"params.yaml": "seeds: [2]", "data/envrig.duckdb": "later"})
    for words in ("push --no-cache origin", "remove", "pull --no-cache origin", "apply"):
        call(".", "dvc", "exp", *words.split(), "night1", **IDENTITY)
        assert ("night1" in saved_runs()) == (words != "remove")
    assert Path("params.yaml").read_text() == "seeds: [1]"
    assert Path("data/envrig.duckdb").read_text() == "rows and a decision"


def test_a_repository_without_a_commit_is_refused_before_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git("init")
    with pytest.raises(EnvrigError, match="Commit once"):
        choose_name(None)


@pytest.mark.parametrize("name", ["data/tasks", "data/report.html", "data", "params.yaml"])
def test_init_refuses_a_folder_in_which_it_or_the_first_run_would_replace_something(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(EnvrigError, match=f"already has {name}\\."):
        create_experiment(tmp_path, preset_named("offline"))
    assert not os.path.lexists(tmp_path / ".git")
