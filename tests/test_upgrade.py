"""A whole experiment of the first release, with a scripted model in every role, whose server is gone."""

import tarfile
from functools import partial

import pytest
from experiments import ROOT, all_rows, call, settings, sql

from envrig import EnvrigError
from envrig.core.calls import Request
from envrig.experiment.journal_files import open_journal
from envrig.experiment.upgrades import AGREED, UpgradeNotice
from envrig.testing import ScriptedEndpoint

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


@pytest.mark.parametrize("agreed", ["", "1"])
def test_it_says_once_what_it_would_pay_for_again_before_it_does(recorded, monkeypatch, capsys, agreed):
    monkeypatch.setenv(AGREED, agreed)
    [earlier] = sql(recorded, "SELECT count(*) AS n, min(episode_id) AS job FROM llm_calls WHERE stage = 'evaluate'")
    said = f"the agent's {earlier['n']} calls"
    with open_journal() as journal:
        notice = UpgradeNotice(journal, ["agent"])
        notice("a job that is new", Request("agent", {}, 1))
        if agreed:
            notice(earlier["job"], Request("agent", {}, 1))
            assert said in capsys.readouterr().err
        for _ in range(0 if agreed else 2):  # for each call of the same run
            with pytest.raises(EnvrigError, match=f"in evaluate differ.*{said}.*Run again"):
                notice(earlier["job"], Request("agent", {}, 1))
        UpgradeNotice(journal, ["agent"])(earlier["job"], Request("agent", {}, 1))
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_it_stops_before_it_pays_for_new_prompts_and_then_runs_on_with_all_that_was_stored(recorded):
    before, spent = all_rows(recorded), paid()
    envrig = partial(call, recorded, "envrig", ENVRIG_EMBEDDING_CACHE="")
    assert "Run again" in envrig("run", check=False).stderr
    assert (all_rows(recorded), paid()) == (before, spent)
    assert sql(recorded, "SELECT count(*) AS n FROM run1.episodes", "--with", "run1") == [
        {"n": len(before["episodes"])}
    ]

    with ScriptedEndpoint() as endpoint:
        envrig("run", *settings(f"llm.base_url={endpoint.url}", f"llm.moved={{'{SERVER}': '{endpoint.url}'}}"))
        assert "bank stays" in envrig("promote", "bank").stdout
        envrig("diagnose")
    after = all_rows(recorded)

    def kept(rows, table, key):
        return sorted(row[key] for row in rows[table] if row["stage"] in ("baseline", "import"))

    assert kept(after, "llm_calls", "call_id") == kept(before, "llm_calls", "call_id") != []
    assert kept(after, "episodes", "episode_id") == kept(before, "episodes", "episode_id")
    assert after["promotions"][: len(before["promotions"])] == before["promotions"] != []
    assert set(spent[0]) < set(paid()[0]) and after["skills"]
    envrig("export", "skills", "new-bank")
