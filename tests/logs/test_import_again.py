"""What a further import takes for new, for the same, and for regraded."""

import gzip
import json
import os
import random
import shutil
from pathlib import Path

import pytest
from experiments import ROOT
from small_logs import chat, inspect_sample, save

from envrig.cli.import_logs import import_files
from envrig.logs.importing import importer
from envrig.results.store.query import query_store
from envrig.utils.errors import EnvrigError

STORE, LOGS = Path("logs.duckdb"), Path("logs")
LOSS, WIN = chat(reward=0), chat(reward=1)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counts():
    return dict(query_store(STORE, "SELECT outcome, count(*) FROM episodes GROUP BY ALL").rows)


def imported(name=None, *records, **options):
    """Imports a new file, or else the whole folder."""
    assert import_files([save(LOGS / name, *records) if name else LOGS], STORE, **options)
    return counts()


@pytest.fixture
def added(monkeypatch, capsys):
    """How many episodes an import adds. Quick, since it builds no store."""
    monkeypatch.setattr(importer, "refresh_imports", lambda store: None)

    def count(name=None, *records):
        capsys.readouterr()
        assert import_files([save(LOGS / name, *records) if name else LOGS], STORE)
        return int(capsys.readouterr().out.split()[1])

    return count


def test_equal_runs_are_each_counted_and_keep_the_ids_that_they_always_had():
    assert imported("a.jsonl", *[LOSS] * 9, WIN) == {"failure": 9, "success": 1}
    ids = dict(query_store(STORE, "SELECT episode_id, outcome FROM episodes JOIN steps USING (episode_id)").rows)
    assert (len(ids), ids["ee6ae52706c58368c031"], ids["e49bb65c8f611baf7a34"]) == (10, "failure", "success")
    shutil.rmtree("logs.imports")
    assert imported("a.jsonl", *[LOSS] * 9, WIN, LOSS) == {"failure": 10, "success": 1}


def test_a_log_that_grows_is_rotated_renamed_and_packed_adds_only_its_new_runs(added):
    assert [added("a.jsonl", LOSS, LOSS, WIN), added(), added("a.jsonl", LOSS, LOSS, WIN, LOSS)] == [3, 0, 1]
    (LOGS / "a.jsonl").rename(LOGS / "a.jsonl.1")
    save(LOGS / "a.jsonl", LOSS, LOSS)
    assert [added(), added()] == [2, 0]
    (LOGS / "monday.jsonl.gz").write_bytes(gzip.compress((LOGS / "a.jsonl.1").read_bytes()))
    assert added() == 0
    (LOGS / "a.jsonl.1").unlink()
    assert added() == 0
    (LOGS / "monday.jsonl.gz").unlink()
    save(LOGS / "a.jsonl", LOSS, LOSS, LOSS)
    assert added() == 1


def test_equal_runs_in_files_of_their_own_are_each_counted(added):
    for number, run in enumerate([*[LOSS] * 4, WIN]):
        save(LOGS / f"{number}.json", run)
    assert [added(), added()] == [5, 0]
    save(LOGS / "00.json", LOSS)
    assert [added(), added()] == [1, 0]


@pytest.mark.parametrize(
    ("name", "tasks", "new"),
    [
        ("copy.jsonl", "abcd", 0),
        ("excerpt.jsonl", "db", 0),
        ("joined.jsonl", "xabcdy", 2),
        ("overlapping.jsonl", "cdxy", 2),
        ("first.jsonl", "axcd", 1),
        ("another day.jsonl", "xby", 3),
    ],
)
def test_a_file_is_known_by_its_runs(name, tasks, new, added):
    assert added("first.jsonl", *map(chat, "abcd")) == 4
    assert [added(name, *map(chat, tasks)), added(), added()] == [new, 0, 0]


def test_a_file_that_collects_the_runs_beside_it_adds_none_and_a_rotated_one_is_no_copy(added):
    for task in "abc":
        save(LOGS / f"{task}.json", chat(task))
    save(LOGS / "all.jsonl", *map(chat, "abc"))
    assert [added(), added()] == [3, 0]
    save(LOGS / "live.jsonl.1", chat("x", reward=0), chat("y"))
    save(LOGS / "live.jsonl", chat("y"), chat("x", reward=1))
    assert [added(), added()] == [4, 0]


def test_times_and_ids_tell_runs_apart_wherever_they_stand(added):
    first, second = (chat(timestamp=at) for at in (1, 2))
    assert [added("a.jsonl", first), added("a.jsonl", second), added("b.jsonl", chat("x"), first, chat("y"))] == [
        1,
        1,
        2,
    ]
    assert added("c.jsonl", *[chat(uuid="5f0c1c7e-91d2-4b0a-8c11-7d3e2f9a6b44")] * 2) == 1


@pytest.mark.parametrize("seed", range(12))
def test_each_line_is_a_run_however_many_say_the_same(seed, added):
    rng = random.Random(seed)
    times = [{}, *({"timestamp": f"2026-01-0{day}"} for day in range(1, 6))]
    runs = [rng.choice([WIN, LOSS]) | {"task_id": rng.choice("aab")} | rng.choice(times) for _ in range(16)]
    assert [added("a.jsonl", *runs[:9]), added()] == [9, 0]
    if seed % 2:  # as release 0.1 left its imports
        Path("logs.imports/origins.parquet").unlink()
    assert [added("a.jsonl", *runs), added()] == [7, 0]


def test_requests_of_one_conversation_are_one_episode_also_while_it_goes_on():
    def requests(task):
        said = chat(task)["messages"]
        return [{"task_id": task, "messages": said[:at], "choices": [{"message": said[at]}]} for at in (2, 4, 6)]

    lines = [line for pair in zip(requests("a"), requests("b"), strict=True) for line in pair]
    steps = "SELECT task_id, count(*) FROM episodes FULL JOIN steps USING (episode_id) GROUP BY ALL ORDER BY ALL"
    imported("a.jsonl", *lines[:3])
    assert query_store(STORE, steps).rows == [("a", 2), ("b", 1)]
    (LOGS / "a.jsonl").rename(LOGS / "a.jsonl.1")
    save(LOGS / "a.jsonl", *lines[3:])
    imported()
    assert query_store(STORE, steps).rows == [("a", 3), ("b", 3)]


def test_the_latest_grade_holds_unless_the_user_has_overruled_it(capsys):
    assert [imported("a.jsonl", chat(reward=reward)) for reward in (None, 1, 0)] == [
        {"unknown": 1},
        {"success": 1},
        {"failure": 1},
    ]
    Path("verdicts.csv").write_text("task_id,outcome\nt1,failure\n")
    imported(verdicts=Path("verdicts.csv"))
    assert imported("a.jsonl", WIN) == {"failure": 1}
    assert "though their logs say otherwise" in capsys.readouterr().err


def test_a_kept_store_knows_its_logs_and_which_verdicts_are_the_users():
    STORE.write_bytes(gzip.decompress((ROOT / "tests/formats/2/logs.duckdb.gz").read_bytes()))
    assert imported("a.jsonl", LOSS, WIN, chat("mine", reward=0)) == {"success": 2, "failure": 1}


def test_old_and_regraded_copies_side_by_side_are_named_and_settled_once(capsys):
    imported("z.jsonl", chat("a", reward=0), chat("b", reward=0))
    os.utime(LOGS / "z.jsonl", (0, 0))
    save(LOGS / "regraded.jsonl", chat("a", reward=1), chat("b", reward=0))
    for _ in range(2):
        assert imported() == {"success": 1, "failure": 1}
        assert "regraded.jsonl and logs/z.jsonl disagree on 1 verdicts" in capsys.readouterr().err
        (LOGS / "z.jsonl").touch()


def test_rewards_on_another_scale_are_refused_until_the_user_says_what_wins(capsys):
    save(LOGS / "points.jsonl", *(chat(at, reward=reward) for at, reward in enumerate([0, 1, 35, 100])))
    save(LOGS / "rated.json", {"eval": {}, "samples": [inspect_sample(1, 1), inspect_sample(2, 70)]})
    save(LOGS / "one.json", {"task_id": 1, "reward": 1, "traj": LOSS["messages"]})
    save(LOGS / "other.json", {"task_id": 2, "reward": -1, "traj": LOSS["messages"]})
    save(LOGS / "graded.jsonl", chat("x", reward=9, success=True), chat("y", reward=0))
    assert not import_files([LOGS], STORE)
    said = capsys.readouterr().err
    assert "points.jsonl: the rewards go from 0 to 100" in said and "--success-at N" in said
    assert counts() == {"success": 1, "failure": 1}
    assert imported(success_at=50) == {"success": 3, "failure": 7}


def test_importing_again_without_the_threshold_undoes_no_verdict():
    save(LOGS / "a.jsonl", chat("a", reward=0.2), chat("b", reward=0.95))
    assert imported(success_at=0.9) == imported() == {"success": 1, "failure": 1}


def test_a_sheet_of_scores_on_another_scale_is_refused_whole():
    save(LOGS / "a.jsonl", chat("a"), chat("b"))
    (sheet := Path("verdicts.csv")).write_text("task_id,score\na,1\nb,9\n")
    with pytest.raises(EnvrigError, match="--success-at N"):
        imported(verdicts=sheet)
    assert imported(verdicts=sheet, success_at=7) == {"success": 1, "failure": 1}


def test_rotated_packed_and_linked_logs_are_read_and_every_other_file_is_named(capsys):
    save(LOGS / "a.jsonl", chat("rotated")).rename(LOGS / "a.jsonl.1")
    (LOGS / "a.jsonl").touch()
    (LOGS / "old.json-20260131.gz").write_bytes(gzip.compress(json.dumps(chat("packed")).encode()))
    linked = save(Path("elsewhere/b.jsonl"), chat("linked")).resolve()
    save(Path("beside.jsonl"), chat("beside"))
    for name, target in {"link": linked.parent, "again.jsonl": linked, "loop": ".", "up": ".."}.items():
        (LOGS / name).symlink_to(target)
    for name in (others := [f"notes-{number}.txt" for number in range(30)]):
        (LOGS / name).touch()
    imported()
    assert sorted(query_store(STORE, "SELECT task_id FROM episodes").rows) == [("linked",), ("packed",), ("rotated",)]
    said = capsys.readouterr().err
    assert all(name in said for name in others)
