import gzip
import json
import random

import duckdb
import pytest
from experiments import ROOT, call
from log_tools import mutated, read
from small_logs import DONE, GOAL, LOGS, MISSING, chat, save

from envrig.cli.import_logs import import_files
from envrig.logs.exporting.atif import write_episodes
from envrig.logs.exporting.chats import write_wins
from envrig.results.store.query import query_store
from envrig.utils.errors import EnvrigError

# What says where in an experiment an episode was played, or which commands were listed, does not come back.
PLAYED = """SELECT task_id, outcome, score, episodes.steps, tokens, seconds, ending, episodes.error, late_error,
    env_first_observation, first_observation, parts, details,
    steps.* EXCLUDE (episode_id, hidden_commands, added_commands)
FROM episodes LEFT JOIN steps USING (episode_id) ORDER BY ALL"""


def tables(store):
    return [query_store(store, f"FROM {table} ORDER BY ALL").rows for table in ("episodes", "steps")]


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def exported_and_imported(store, folder):
    assert write_episodes(store, folder / "atif")
    assert import_files([folder / "atif"], folder / "again.duckdb")
    return folder / "again.duckdb"


def wins_in(store, file, **options):
    write_wins(store, file, **options)
    return [json.loads(line)["messages"] for line in file.read_bytes().splitlines()]


@pytest.fixture
def small_store(tmp_path):
    odd = chat("odd", error="Rate limit", messages=[{"role": "assistant", "content": ""}, *chat()["messages"][1:]])
    for number, log in enumerate([*(log() for log in LOGS), odd]):
        save(tmp_path / "logs" / f"{number}.json", log)
    (tmp_path / "verdicts.csv").write_text("task_id,score\nt1,0.5\n")
    assert import_files([tmp_path / "logs"], tmp_path / "logs.duckdb", tmp_path / "verdicts.csv")
    return tmp_path / "logs.duckdb"


def test_imported_episodes_come_back_unchanged_and_add_nothing_to_their_own_store(small_store, tmp_path):
    before = tables(small_store)
    again = exported_and_imported(small_store, tmp_path)
    assert tables(again) == before
    write_episodes(again, tmp_path / "twice")
    assert files(tmp_path / "twice") == files(tmp_path / "atif")
    assert import_files([tmp_path / "atif"], small_store)
    assert tables(small_store) == before


@pytest.mark.parametrize("name", ["logs", "envharness-formats"])
def test_real_logs_come_back_unchanged(name, real_data, tmp_path):
    store = tmp_path / "logs.duckdb"
    assert import_files([real_data(name)], store)
    assert tables(exported_and_imported(store, tmp_path)) == tables(store)


def test_an_experiments_episodes_come_back_with_both_sides_of_every_step(first_run, tmp_path):
    store = first_run[0] / "data" / "envrig.duckdb"
    assert query_store(store, "FROM steps WHERE changed_by IS NOT NULL").rows
    again = exported_and_imported(store, tmp_path)
    assert query_store(again, PLAYED).rows == query_store(store, PLAYED).rows
    with pytest.raises(EnvrigError, match="has no win"):  # which of them were held out is no longer known
        write_wins(again, tmp_path / "wins.jsonl")


def test_an_export_keeps_atifs_rules_and_reads_the_same_without_our_extras(small_store, tmp_path):
    call(tmp_path, "envrig", "export", "episodes", "atif", "--store", small_store, "--stage", "import")
    for file in (tmp_path / "atif").iterdir():
        trajectory = json.loads(file.read_bytes())
        for number, step in enumerate(trajectory["steps"], 1):
            assert step["step_id"] == number
            assert step.keys() <= {"step_id", "source", "message", "tool_calls", "observation", "extra"}
            calls = [each["tool_call_id"] for each in step.get("tool_calls", ())]
            assert [each["source_call_id"] for each in step.get("observation", {}).get("results", ())] == calls
        del trajectory["extra"]
        ([ours], _), ([plain], _) = read(file), read(save(tmp_path / "plain.json", trajectory))
        assert (plain.goal, plain.record.steps) == (ours.goal, ours.record.steps)
    with pytest.raises(EnvrigError, match="Did you mean 'import'"):
        write_episodes(small_store, tmp_path / "none", "imports")


def test_a_damaged_export_is_imported_or_named_and_never_crashes(small_store, tmp_path):
    write_episodes(small_store, tmp_path / "atif")
    rng, texts = random.Random(0), sorted(files(tmp_path / "atif").values())
    lines = [mutated(rng.choice(texts), rng) for _ in range(600)]
    lines = [line.replace('"stage": "import"', '"stage": "baseline"') for line in lines]  # so that each is new
    (tmp_path / "damaged.jsonl").write_text("\n".join(lines))
    store = tmp_path / "damaged.duckdb"
    assert not import_files([tmp_path / "damaged.jsonl"], store)
    assert write_episodes(store, tmp_path / "again") > len(texts)


def test_a_logged_win_becomes_the_chat_that_it_was(tmp_path):
    log = save(tmp_path / "log.jsonl", chat("won", reward=1), chat("lost", reward=0), chat("ungraded"))
    store = tmp_path / "logs.duckdb"
    assert import_files([log], store)
    [messages] = wins_in(store, tmp_path / "wins.jsonl")
    assert [(each["role"], each["content"]) for each in messages] == [
        ("system", "Be brief."),
        ("user", GOAL),
        ("assistant", None),
        ("tool", "a"),
        ("assistant", None),
        ("tool", MISSING),
        ("assistant", DONE),
    ]
    assert read(tmp_path / "wins.jsonl")[0][0].record.steps == read(log)[0][0].record.steps
    with pytest.raises(EnvrigError, match="is the store"):
        write_wins(store, store)


def test_exported_wins_and_episodes_add_nothing_when_they_are_imported(tmp_path):
    logs, store = tmp_path / "logs", tmp_path / "logs.duckdb"
    store.write_bytes(gzip.decompress((ROOT / "tests/formats/1/envrig.duckdb.gz").read_bytes()))
    with duckdb.connect(store) as connection:
        connection.execute("UPDATE episodes SET outcome = 'success', score = 1 WHERE stage = 'baseline'")
    bare = {"messages": [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]}
    assert import_files([save(logs / "log.jsonl", chat("won", reward=1), chat("lost", reward=0), bare)], store)
    [(greeting,)] = query_store(store, "SELECT episode_id FROM episodes WHERE outcome = 'unknown'").rows
    (tmp_path / "verdicts.csv").write_text(f"episode_id,outcome\n{greeting},success\n")
    assert import_files([], store, tmp_path / "verdicts.csv")
    before = tables(store)
    assert write_wins(store, logs / "wins.jsonl") > 2
    assert {key for line in (logs / "wins.jsonl").read_bytes().splitlines() for key in json.loads(line)} == {"messages"}
    write_episodes(store, logs / "atif")
    assert import_files([logs], store)
    assert tables(store) == before


def test_an_export_overwrites_no_file_of_the_users(small_store, tmp_path):
    write_episodes(small_store, tmp_path / "atif")
    (edited := min((tmp_path / "atif").iterdir())).write_text("mine")
    with pytest.raises(EnvrigError, match="would overwrite"):
        write_episodes(small_store, tmp_path / "atif")
    with pytest.raises(EnvrigError, match="would overwrite"):
        write_wins(small_store, edited)
    assert edited.read_text() == "mine"


def test_wins_hold_no_held_out_or_dev_task_and_no_rejected_wrapper(experiment):
    store = experiment / "data" / "envrig.duckdb"
    with duckdb.connect(store) as connection:
        [(dev,), (training,)] = connection.execute(
            "SELECT DISTINCT task_id FROM episodes WHERE stage = 'baseline' AND outcome = 'success' ORDER BY 1 LIMIT 2"
        ).fetchall()
        connection.execute("UPDATE tasks SET role = 'dev' WHERE task_id = ?", [dev])
        connection.execute("UPDATE episodes SET first_observation = episode_id, goal = episode_id")
    [(held_out,)] = query_store(store, "SELECT min(task_id) FROM tasks WHERE role = 'held-out'").rows
    logs = [chat(task_id, reward=1) for task_id in (dev, held_out, training)]
    assert import_files([save(experiment / "log.jsonl", *logs)], store)
    wins = "FROM episodes JOIN tasks USING (task_id) WHERE outcome = 'success' AND stage <> 'import'"
    roles = dict(query_store(store, f"SELECT episode_id, role {wins}").rows)
    assert set(roles.values()) == {"training", "dev", "held-out"}

    *played, logged = wins_in(store, experiment / "wins.jsonl")
    assert {messages[0]["content"] for messages in played} == {key for key in roles if roles[key] == "training"}
    assert logged[1]["content"] == GOAL
    wrapped = dict(query_store(store, f"SELECT episode_id, wrapper_id {wins} AND wrapper_id IS NOT NULL").rows)
    rest = wins_in(store, experiment / "wins.jsonl", decisions=dict.fromkeys(wrapped.values(), "rejected"))
    assert wrapped
    assert rest[:-1] == [messages for messages in played if messages[0]["content"] not in wrapped]
