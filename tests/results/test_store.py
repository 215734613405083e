"""A store is whole by itself, and what replaces it destroys nothing."""

import gzip
import resource
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest
from experiments import ROOT
from small_logs import chat, hasty_logs, save
from typer.testing import CliRunner

from envrig.cli import app
from envrig.cli.import_logs import import_files
from envrig.cli.output import print_diagnosis
from envrig.experiment.commands.diagnose import diagnose_store
from envrig.logs.diagnosis.imported import imported_findings, imports_version
from envrig.results.store.build import build_store, refresh_promotions
from envrig.results.store.imports import refresh_imports
from envrig.results.store.query import query_store
from envrig.utils.errors import EnvrigError

STORE, FOLDER = Path("logs.duckdb"), Path("logs.imports")
SLOW = pytest.mark.slow
DIAGNOSIS = ("clusters", "failures", "guards")
TABLES = ("episodes", "steps", "wrappers", "skills", "episode_skills", *DIAGNOSIS)
OF_THE_REFERENCE = [
    {"game_file": "a/b/c/game", "in_env_actions": [{"name": "do", "kwargs": {"text": "look"}}]},
    {"title": "Look", "description": "At first", "content": "Look.", "embedding": [], "source": {"episode_id": "e"}},
]


def rows(query):
    return query_store(STORE, query).rows


def tables(names=TABLES):
    return {name: rows(f"FROM {name} ORDER BY ALL") for name in names}


def rebuild():
    build_store(STORE, {}, {"params": {}}, {})


def diagnose():
    print_diagnosis(diagnose_store(STORE, Path("guards"), []), as_json=True)


def add(*records):
    return import_files([save(Path("more.jsonl"), *records)], STORE)


def give(verdict):
    Path("verdicts.csv").write_text(f"task_id,outcome\n{verdict}\n")
    assert import_files([], STORE, Path("verdicts.csv"))


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnosed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("verdicts.csv").write_text("task_id,outcome\n39,failure\n")
        assert import_files([save(Path("log.jsonl"), *hasty_logs(), *OF_THE_REFERENCE)], STORE, Path("verdicts.csv"))
        diagnose()
        assert all(tables().values())
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(diagnosed, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(diagnosed, tmp_path / "it's [a] copy"))


@pytest.mark.parametrize("command", [rebuild, diagnose, lambda: import_files([Path("log.jsonl")], STORE)])
def test_a_store_without_its_folder_keeps_all_its_imports(command):
    before = tables()
    shutil.rmtree(FOLDER)
    command()
    assert tables() == before


@SLOW
@pytest.mark.parametrize("with_folder", [True, False])
def test_the_imports_and_the_diagnosis_of_the_first_release_stay_whole(with_folder):
    with tarfile.open(ROOT / "tests/formats/1/experiment.tar.gz") as archive:
        archive.extractall(filter="data")
    shutil.rmtree(FOLDER)
    Path("experiment/data/envrig.duckdb").replace(STORE)
    if with_folder:
        Path("experiment/data/envrig.imports").rename(FOLDER)
    before = tables()
    for table, gained in {"episodes": 2, "steps": 1, "wrappers": 1, "clusters": 1}.items():  # columns, since then
        before[table] = [(*row, *[None] * gained) for row in before[table]]
    refresh_imports(STORE)
    assert tables() == before and rows("FROM clusters WHERE seed IS NULL")


@SLOW
def test_a_folder_that_lost_some_files_gets_them_back():
    before = tables()
    for pattern in ("steps.parquet", "verdicts.parquet", "failures.parquet", "skills.parquet"):
        min(FOLDER.rglob(pattern)).unlink()
    rebuild()
    assert tables() == before


def test_a_pulled_store_and_an_older_folder_are_joined():
    shutil.copytree(FOLDER, "older")
    add(chat("new", reward=1))
    give("39,success")
    before = tables(["episodes", "steps"])
    shutil.rmtree(FOLDER)
    Path("older").rename(FOLDER)
    rebuild()
    assert tables(["episodes", "steps"]) == before


def test_a_clone_is_steered_by_the_imports_in_its_store():
    version = imports_version(STORE)
    shutil.rmtree(FOLDER)
    assert imports_version(STORE) == version
    shutil.rmtree(FOLDER)
    assert len(imported_findings(STORE, [])[0].members) == 16


@pytest.mark.parametrize("change", [lambda: add(chat("new", reward=1)), lambda: give("0,success")])
def test_a_diagnosis_is_dropped_with_a_warning_when_its_episodes_or_verdicts_change(change, capsys):
    add(chat("ungraded"))
    assert all(tables(DIAGNOSIS).values())
    change()
    assert "diagnosis was dropped" in capsys.readouterr().err
    assert not any(tables(DIAGNOSIS).values())
    assert rows("SELECT title FROM skills UNION ALL SELECT status FROM wrappers") == [("Look",), ("imported",)]


@SLOW
def test_a_diagnosis_of_the_baseline_is_dropped_when_that_is_played_again(capsys):
    shutil.rmtree(FOLDER)
    STORE.write_bytes(gzip.decompress((ROOT / "tests/formats/1/envrig.duckdb.gz").read_bytes()))
    diagnose()
    assert rows("FROM clusters WHERE seed IS NULL")
    rebuild()
    assert "diagnosis was dropped" in capsys.readouterr().err
    assert not rows("FROM clusters")


def test_imports_are_forgotten_only_on_request():
    assert CliRunner().invoke(app, ["import", "--forget", "--store", str(STORE)]).exit_code == 0
    rebuild()
    assert not any(tables().values())


def client(statement):
    """Writes to the store, and holds it until it is killed."""
    code = f"import duckdb; c = duckdb.connect('{STORE}'); c.execute('{statement}'); print(flush=True); input()"
    process = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("command", [rebuild, pytest.param(lambda: refresh_promotions(STORE, []), marks=SLOW)])
def test_a_users_own_tables_stay_even_if_the_client_never_merged_them(command):
    with client("CREATE TABLE mine AS SELECT 7; CREATE VIEW counted AS SELECT count(*) FROM episodes") as process:
        process.kill()
    assert Path(f"{STORE}.wal").exists()
    command()
    assert rows("FROM mine, counted") == [(7, 40)]


@SLOW
def test_a_client_that_holds_the_store_is_not_in_the_way_and_its_user_is_warned(capsys):
    with client("CREATE TABLE mine AS SELECT 7") as process:
        rebuild()
        process.kill()
    assert "Have it connect again" in capsys.readouterr().err
    assert rows("FROM mine") == [(7,)]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE store_format SET version = 99", "Upgrade envrig"),
        ("DROP TABLE store_format", "no store of envrig's"),
        (None, "no store of envrig's"),
    ],
)
def test_a_newer_store_or_another_file_is_refused_and_left_alone(statement, message):
    if statement:
        with duckdb.connect(STORE) as store:
            store.execute(statement)
    else:
        STORE.write_text("my notes")
    before = STORE.read_bytes()
    for command in (rebuild, diagnose, lambda: add(chat()), lambda: refresh_promotions(STORE, [])):
        with pytest.raises(EnvrigError, match=message):
            command()
    assert STORE.read_bytes() == before


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("size", "command"),
    [(20_000, rebuild), pytest.param(400_000, rebuild, marks=SLOW), (2000, lambda: add(chat("new", reward=1)))],
)
def test_a_full_disk_is_named_and_leaves_the_old_store(size, command):
    before = STORE.read_bytes()
    with pytest.raises(EnvrigError, match=r"cannot write logs\.duckdb.*Free space"), files_of_at_most(size):
        command()
    assert STORE.read_bytes() == before
    assert not list(Path().glob(".*"))
