"""A whole experiment of the first release, with a scripted model in every role, whose server is gone."""

import tarfile
from functools import partial

import pytest
from experiments import ROOT, all_rows, call, sql

from envrig.experiment.journal_files import open_journal

SERVER = "http://127.0.0.1:8765/v1"


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests" / "formats" / "1" / "experiment.tar.gz") as packed:
        packed.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "experiment")
    return tmp_path / "experiment"


def paid():
    with open_journal() as journal:
        return sorted(journal.call_keys()), journal.spending()


@pytest.mark.parametrize("with_journal", [True, False])
def test_its_calls_keep_their_server_and_price_though_the_params_name_others_by_now(recorded, with_journal):
    params = recorded / "params.yaml"
    params.write_text(params.read_text().replace("8765", "8766").replace("input: 2", "input: 0"))
    if not with_journal:  # as in a clone
        (recorded / ".envrig" / "journal.sqlite").unlink()
    calls, spent = paid()
    [run] = sql(recorded, "SELECT count(*) AS calls, sum(cost) AS usd FROM llm_calls")
    assert {endpoint for _, endpoint in calls} == {SERVER}
    if with_journal:  # which has the calls of the gate and of the diagnosis too
        assert len(calls) > run["calls"] and spent.usd > run["usd"]
    else:
        assert (len(calls), spent.usd) == (run["calls"], pytest.approx(run["usd"]))


@pytest.mark.slow
def test_it_runs_again_to_the_same_rows_and_pays_for_no_reply(recorded):
    before, spent = all_rows(recorded), paid()
    kept = sql(recorded, "SELECT count(*) AS n FROM run1.episodes", "--with", "run1")
    envrig = partial(call, recorded, "envrig", ENVRIG_EMBEDDING_CACHE="")  # its own, which spares loading the model
    envrig("run")
    after = all_rows(recorded)
    after["results"] = [row for row in after["results"] if row["metric"] != "seeds"]
    for rows in (before, after):
        del rows["runs"]
        for row in (*rows["llm_calls"], *rows["episodes"]):
            row["cost"] = row["cost"] and round(row["cost"], 9)
    assert after == before and all(before[table] for table in ("promotions", "skills", "wrappers", "failures"))
    assert kept == [{"n": len(before["episodes"])}]
    envrig("diagnose")
    assert "bank stays" in envrig("promote", "bank").stdout
    envrig("export", "skills", "bank")
    assert paid() == spent
