"""What a release promises. The files in `formats/` were written by that release, and are never edited."""

import gzip
import inspect
import json
import pkgutil
import runpy
import shutil
import sqlite3
from contextlib import closing

import duckdb
import polars as pl
import pytest
import typer
from experiments import ROOT
from pydantic import TypeAdapter
from report_stores import new_store
from ruamel.yaml import YAML

import envrig
import envrig.testing
from envrig import EnvrigError, Episode, Wrapper
from envrig.cli import app
from envrig.core.calls import UNRECORDED
from envrig.core.registry import bridge_options, installed_bridges
from envrig.experiment.reviews import barred_episodes, load_reviews
from envrig.method.gate.promotions import Promotions
from envrig.method.rows import EpisodeRow, SkillRow
from envrig.params import Params, PriceParams
from envrig.params.file import load_params
from envrig.results.banks import read_bank
from envrig.results.exports import stored_bank
from envrig.results.report.page import write_report
from envrig.results.store.imports import refresh_imports
from envrig.results.store.query import query_store
from envrig.runner.inputs import current_revision
from envrig.runner.journal import Journal
from envrig.runner.local_files import LocalFiles
from envrig.utils.parquet import read_rows

FORMATS = ROOT / "tests" / "formats"
VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


@pytest.fixture
def old(tmp_path):
    folder = shutil.copytree(FORMATS / "1", tmp_path / "old")
    for packed in folder.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    return folder


def test_a_store_opens_whole_and_takes_what_commands_add(old):
    store, counted = old / "envrig.duckdb", "SELECT count(*), count(DISTINCT round) FROM episodes"
    before = query_store(store, counted).rows
    refresh_imports(store)
    assert query_store(store, counted).rows == before and before[0][1] == 2
    write_report(store, old / "report.html")
    assert "reshaped" in (old / "report.html").read_text()
    assert stored_bank(store) == read_bank(old / "bank") != {}


def test_a_journal_gives_back_the_episodes_and_calls_of_its_run(old):
    rows = read_rows(old / "episodes.parquet", EpisodeRow)
    with closing(Journal(old / "journal.sqlite")) as journal:
        assert [TypeAdapter(Episode).validate_json(journal.get(row.key)) for row in rows] == [
            row.record for row in rows
        ]
        assert (
            all(journal.get_call(key, UNRECORDED).reply.tokens for key in rows[0].record.calls) and rows[0].record.calls
        )
        assert journal.spending().tokens > 0


def test_the_other_files_open(old):
    assert [layer.kind for layer in Wrapper.load(old / "wrapper.json").layers] == [
        "stage",
        "contract",
        "contract",
        "chain",
    ]
    assert read_rows(old / "skills.parquet", SkillRow)[0].skill.title
    assert [each.decision for each in load_reviews(old / "reviews.json").values()] == ["approved"]
    assert Promotions(old / "promotions").decisions[0].evidence.tasks == 10
    assert load_params(old / "params.yaml").rounds == 2


def test_reviews_of_the_second_format_name_the_episodes_of_a_rejection():
    assert barred_episodes(load_reviews(FORMATS / "2" / "reviews.json")) == {
        "5f0c2b9e41d7a6c83b10": "271925cb2c244b3f28a5"
    }


def test_a_journal_of_the_second_format_keeps_endpoints_costs_and_the_files_that_were_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "journal").write_bytes(gzip.decompress((FORMATS / "2" / "journal.sqlite.gz").read_bytes()))
    with closing(Journal(tmp_path / "journal")) as journal:
        calls = [journal.get_call(*key) for key in journal.call_keys()]
        assert [call.endpoint for call in calls] == ["http://127.0.0.1:8765/v1"] * 3
        assert journal.spending().usd == pytest.approx(sum(call.cost for call in calls)) != 0
        assert current_revision(journal, "env  door:Door", LocalFiles(0)).edited == ("door.py", "rules.txt")


def raise_version(file):
    if file.suffix == ".json":
        file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 99, "unheard_of": 1}))
    elif file.suffix == ".parquet":
        pl.read_parquet(file.read_bytes()).write_parquet(file, metadata={"envrig_format": "2"})
    elif file.suffix == ".sqlite":
        with closing(sqlite3.connect(file)) as journal:
            journal.execute("PRAGMA user_version = 3")
    else:
        with duckdb.connect(file) as store:
            store.execute("UPDATE store_format SET version = 2")


def attach(store):
    refresh_imports(store.with_name("new.duckdb"))
    query_store(store.with_name("new.duckdb"), "SELECT 1", {"other": store})


def load_as_import(file):
    (file.parent / "new.imports").mkdir()
    shutil.copy(file, file.parent / "new.imports")
    refresh_imports(file.with_name("new.duckdb"))


@pytest.mark.parametrize(
    ("pattern", "read"),
    [
        ("envrig.duckdb", attach),
        ("episodes.parquet", load_as_import),
        ("envrig.duckdb", lambda file: query_store(file, "SELECT 1")),
        ("envrig.duckdb", refresh_imports),
        ("journal.sqlite", Journal),
        ("skills.parquet", lambda file: read_rows(file, SkillRow)),
        ("wrapper.json", Wrapper.load),
        ("reviews.json", load_reviews),
        ("promotions/decisions.json", lambda file: Promotions(file.parent)),
        ("bank/*/envrig.json", lambda file: read_bank(file.parents[1])),
    ],
)
def test_a_file_from_a_newer_version_is_refused_and_left_alone(old, pattern, read):
    raise_version(file := min(old.glob(pattern)))
    before = file.read_bytes()
    with pytest.raises(EnvrigError, match=r"(?i)upgrade"):
        read(file)
    assert file.read_bytes() == before


def test_a_program_written_against_the_first_release_runs_after_the_changelogs_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(envrig.EnvrigError, match="allow_harder=True"):  # it guards with fail_once
        runpy.run_path(str(program := FORMATS / "1" / "program.py"))
    upgraded = program.read_text().replace('Guard("jam.json")', 'Guard("jam.json", allow_harder=True)')
    (tmp_path / "program.py").write_text(upgraded)
    assert runpy.run_path("program.py")["outcomes"] == ["success", "failure", "failure"]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [each.name for each in found if each.name != "self" and each.kind not in VARIADIC]


def python_names(name, value):
    members = {name: value}
    if inspect.isclass(value):
        ours = (base for base in value.__mro__ if base.__module__.startswith("envrig"))
        keys = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
        members |= {f"{name}.{key}": getattr(value, key, None) for key in keys if not key.startswith(("_", "model_"))}
    for path, member in members.items():
        yield f"python {path}"
        if callable(member) and getattr(member, "__module__", "").startswith("envrig") and "Error" not in path:
            yield from (f"python {path} {key}" for key in parameters(member))


def surface(scratch):
    """Every name that users, or the files in their experiment folders, may rely on, a line each."""
    for module in (envrig, envrig.testing):
        for name in module.__all__:
            yield f"python {module.__name__}.{name}"
            yield from python_names(name, getattr(module, name))
    for name, stage in YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"].items():
        yield f"stage {name} {stage['cmd']}"
    for deployment in YAML(typ="safe").load(ROOT / "prefect.yaml")["deployments"]:
        flow = pkgutil.resolve_name(deployment["entrypoint"])
        yield from (f"flow {deployment['entrypoint']} {key}" for key in parameters(flow.fn))
    yield from (f"param llm.price.{key}" for key in PriceParams.model_fields)

    def commands(path, command):
        yield from (f"cli {path} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")
        for name, inner in getattr(command, "commands", {}).items():
            yield f"cli {path} {name}"
            yield from commands(f"{path} {name}", inner)

    yield from commands("envrig", typer.main.get_command(app))
    for name, field in Params.model_fields.items():
        yield f"param {name}"
        yield from (f"param {name}.{key}" for key in getattr(field.annotation, "model_fields", ()))
    yield from (
        f"bridge {bridge} {option}" for bridge in installed_bridges() for option in ["-", *bridge_options(bridge)]
    )
    with new_store(scratch / "new.duckdb") as store:
        columns = "SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal"
        yield from (f"sql {' '.join(row)}" for row in store.execute(columns).fetchall())


def test_no_public_name_has_gone(tmp_path):
    promised = set((FORMATS / "1" / "names.txt").read_text().splitlines())
    assert len(promised) > 400
    assert promised - set(surface(tmp_path)) == set()
