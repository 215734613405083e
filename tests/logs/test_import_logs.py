import codecs
import gzip
import json
import os
import pkgutil
import random
from collections import defaultdict
from importlib import import_module

import pytest
import small_logs
from experiments import call
from log_tools import mutated, read
from small_logs import DONE, GOAL, LOGS, MISSING, atif, chat, inspect_sample, mini_swe_agent, save

from envrig.cli.import_logs import import_files
from envrig.logs import files, formats
from envrig.logs.files import zipfile
from envrig.logs.formats.registry import FORMATS
from envrig.logs.formats.transcript import Transcript, tool_call
from envrig.logs.importing.importer import import_logs
from envrig.results.store.query import query_store
from envrig.utils.errors import EnvrigError

SOURCES = sorted({source for source, _, _ in LOGS.values()})


def read_one(path):
    [row], problems = read(path)
    assert not problems
    return row


def outcomes(store):
    return dict(query_store(store, "SELECT task_id, outcome FROM episodes").rows)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store" / "logs.duckdb"


@pytest.mark.parametrize("source", SOURCES)
def test_every_real_sample_gives_its_expected_counts(source, real_data):
    folder = real_data("logs") / source
    expected = json.loads((folder / "expected.json").read_text())["files"]
    if continued := expected.pop("terminus-2/trajectory.cont-1.json", None):
        assert read(folder / "terminus-2/trajectory.cont-1.json") == ([], [])
        expected["terminus-2/trajectory.json"]["agent_steps"] += continued["agent_steps"]
    for name, counts in expected.items():
        rows, problems = read(folder / name)
        graded = [row.outcome == "success" for row in rows if row.outcome in ("success", "failure")]
        found = {
            "episodes": len({row.episode_id for row in rows}),
            "agent_steps": sum(row.steps for row in rows),
            "tool_calls": sum(step.action.name != "say" for row in rows for step in row.record.steps),
            "successes": sum(graded) if graded or not rows else None,
        }
        errored = counts.pop("exit_status", None) in ("Timeout", "InternalServerError")
        assert ({key: found[key] for key in counts}, problems) == (counts, []), name
        assert all(row.source == source and row.goal and (row.outcome == "error") == errored for row in rows), name


def test_inspects_zstandard_zip_holds_the_same_episode_as_its_json(real_data):
    folder = real_data("logs") / "inspect"
    assert read_one(folder / "browser-zstd.eval") == read_one(folder / "browser.json")


@pytest.mark.parametrize("name", ["log.json", "log.jsonl"])
@pytest.mark.parametrize("log", LOGS)
def test_each_format_is_known_by_its_content_and_gives_the_same_steps(log, name, tmp_path):
    row = read_one(save(tmp_path / name, log()))
    assert (row.source, row.outcome, row.steps, row.goal) == (*LOGS[log], GOAL)
    assert [(step.action.name, step.action.args, step.observation.text) for step in row.record.steps] == [
        ("bash", {"command": "ls"}, "a"),
        ("bash", {"command": "cat b"}, MISSING),
        ("say", {"text": DONE}, ""),
    ]
    assert [step.observation.error for step in row.record.steps] == [None, MISSING, None]


def test_every_format_is_registered():
    modules = [import_module(f"{formats.__name__}.{each.name}") for each in pkgutil.iter_modules(formats.__path__)]
    assert {module.FORMAT for module in modules if hasattr(module, "FORMAT")} == set(FORMATS)
    assert {each.name for each in FORMATS} >= set(SOURCES)


def test_the_library_returns_what_happened_and_prints_nothing(tmp_path, store, capsys):
    log = save(tmp_path / "log.jsonl", chat("a", reward=1), {"what": 1}, chat("b"))
    first, second = import_logs([log], store), import_logs([log], store)
    assert (first.ok, first.saved, first.added["episodes"], first.problem_count) == (False, True, 2, 1)
    assert (second.added["episodes"], second.repeats, second.outcomes) == (0, 2, {"success": 1, "unknown": 1})
    assert capsys.readouterr() == ("", "")


def test_parallel_calls_share_a_turn_and_arguments_may_be_an_object_or_unfinished(tmp_path):
    calls = [
        {"id": "a", "function": {"name": "run", "arguments": {"cmd": "ls"}}},
        {"id": "b", "function": {"name": "run", "arguments": '{"cmd": "l'}},
    ]
    results = [{"role": "tool", "tool_call_id": key, "content": f"for {key}"} for key in "ba"]
    messages = [small_logs.ASKED, {"role": "assistant", "tool_calls": calls}, *results]
    row = read_one(save(tmp_path / "one message to a line.jsonl", *messages))
    assert row.steps == 1
    assert [(step.turn, step.action.args, step.observation.text) for step in row.record.steps] == [
        (0, {"cmd": "ls"}, "for a"),
        (0, {"raw": '{"cmd": "l'}, "for b"),
    ]


def test_a_whole_number_names_the_same_task_however_it_is_written(tmp_path):
    assert [row.task_id for row in read(save(tmp_path / "log.jsonl", *map(chat, (7, 7.0, "7"))))[0]] == ["7"] * 3


def test_spans_as_a_console_prints_them_make_one_episode(tmp_path):
    printed, listed = save(tmp_path / "a.json", *small_logs.spans()), save(tmp_path / "b.json", small_logs.spans())
    assert read_one(printed) == read_one(listed)


def test_a_harbor_trial_gives_its_task_its_reward_and_its_continuation_once(tmp_path):
    first, later = atif() | {"continued_trajectory_ref": "more.json"}, atif()
    later["steps"] = [step | {"is_copied_context": step["step_id"] < 4} for step in later["steps"]]
    save(tmp_path / "agent" / "trajectory.json", first)
    save(tmp_path / "agent" / "more.json", later)
    save(tmp_path / "result.json", {"task_name": "menu", "verifier_result": {"rewards": {"reward": 1}}})
    row = read_one(tmp_path)
    assert (row.task_id, row.outcome, row.steps, row.tokens) == ("menu", "success", 4, 22)
    (tmp_path / "agent" / "more.json").unlink()
    assert "it goes on in 'more.json'" in read(tmp_path)[1][0]


def test_a_report_beside_a_log_grades_it_even_later_but_a_providers_error_is_no_loss(tmp_path, store):
    logs = tmp_path / "logs"
    for task, status in {"won": "Submitted", "lost": "LimitsExceeded", "cut": "RateLimitError"}.items():
        save(logs / f"{task}.traj.json", mini_swe_agent(status) | {"instance_id": task})
    assert import_files([logs], store)
    assert outcomes(store) == {"won": "unknown", "lost": "unknown", "cut": "error"}
    save(logs / "report.json", {"resolved_ids": ["won"], "unresolved_ids": ["lost", "cut"]})
    assert import_files([logs], store)
    assert outcomes(store) == {"won": "success", "lost": "failure", "cut": "error"}


def eval_file(path, *samples):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", "{}")
        for number, sample in enumerate(samples):
            archive.writestr(f"samples/{number}_epoch_1.json", json.dumps(sample))
    return path


def test_an_inspect_zip_gives_its_samples_and_only_a_letter_or_a_number_is_a_verdict(tmp_path):
    samples = [inspect_sample(at, value) for at, value in enumerate(["C", 1, "P", "good", {"a": 1}])]
    rows, [problem] = read(eval_file(tmp_path / "run.eval", *samples, {"epoch": 1}))
    assert [row.outcome for row in rows] == ["success", "success", "failure", "unknown", "unknown"]
    assert "run.eval, samples/5_epoch_1.json" in problem


SAVED_OTHERWISE = {
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n\n" + data.replace(b"\n", b"\n \r\n"),
    "no last newline": bytes.rstrip,
}


@pytest.mark.parametrize("change", SAVED_OTHERWISE)
@pytest.mark.parametrize("indented", [False, True])
@pytest.mark.parametrize("name", ["log.json", "log.jsonl"])
def test_the_way_that_a_file_was_saved_changes_nothing(name, indented, change, tmp_path):
    logs = [chat("a"), chat("b")]
    plain = save(tmp_path / "plain.json", logs) if indented else save(tmp_path / "plain.jsonl", *logs)
    (tmp_path / name).write_bytes(SAVED_OTHERWISE[change](plain.read_bytes()))
    rows, problems = read(tmp_path / name)
    assert (len(rows), rows, problems) == (2, read(plain)[0], [])


@pytest.mark.parametrize("shape", ["lines", "list", "inspect"])
def test_a_file_cut_anywhere_keeps_every_whole_episode_and_no_other(shape, tmp_path):
    logs = [inspect_sample(at) if shape == "inspect" else chat(at, reward=1) for at in range(3)]
    start, between = {"lines": ("", "\n"), "list": ("[", ", "), "inspect": ('{"eval": {}, "samples": [', ",")}[shape]
    texts = [json.dumps(log, ensure_ascii=False) for log in logs]
    two, three = ((start + between.join(texts[:count])).encode() for count in (2, 3))
    file = tmp_path / ("log.jsonl" if shape == "lines" else "log.json")
    inside_a_character = three.rindex("é".encode()) + 1
    for end in [*range(len(two) + len(between) + 1, len(three), 19), inside_a_character, len(three) - 1]:
        file.write_bytes(three[:end])
        rows, [problem] = read(file)
        assert [(row.task_id, row.steps) for row in rows] == [("0", 3), ("1", 3)], end
        assert "not valid JSON" in problem


def test_bad_files_and_lines_are_named_the_rest_is_kept_and_a_second_import_adds_nothing(tmp_path, store):
    logs = tmp_path / "my logs"
    save(logs / "runs.jsonl", chat("a", reward=1), {"what": 1}, chat("b", messages=[{"role": "cat"}]), chat("c"))
    save(logs / "settings.json", {"model": "mine"})
    (logs / "wide.json").write_text(json.dumps(chat("d")), "utf-16")
    (logs / "cut.eval").write_bytes(eval_file(tmp_path / "whole.eval", inspect_sample()).read_bytes()[:-30])
    (logs / "empty.jsonl").touch()
    first, second = (call(tmp_path, "envrig", "import", "my logs", "--store", store, check=False) for _ in range(2))
    for named in ("line 2: it is no log", "line 3: read as openai-chat", "wide.json: it is not UTF-8", "settings.json"):
        assert named in first.stderr
    assert "cut.eval: the zip is damaged" in first.stderr
    assert "empty.jsonl: it is empty" in first.stderr
    assert ("Added 2 episodes" in first.stdout, "Added 0 episodes" in second.stdout) == (True, True)
    assert outcomes(store) == {"a": "success", "c": "unknown"}
    assert query_store(store, "SELECT count(*) FROM steps").rows == [(6,)]


def test_a_folder_with_no_log_in_it_fails_and_makes_no_store(tmp_path, store):
    assert not import_files([save(tmp_path / "logs" / "settings.json", {"model": "mine"}).parent], store)
    assert not store.exists()


@pytest.mark.parametrize(
    "text",
    [
        "task_id,outcome\na,success\nb,failure\n",
        '\ufeffTask ID;Success;Note\r\na;TRUE;\r\n;;\r\nb;FALSE;"late; again"\r\nc;;\r\n',
        "sep=;\r\ntask_id;score\r\na;1,0\r\nb;5,0E-01\r\n",
        "Review of May\n\nverdict\ttask_id\n Pass \ta\nfail\tb",
    ],
)
def test_verdicts_come_from_a_csv_however_a_spreadsheet_saved_it_and_they_last(text, tmp_path, store):
    log = save(tmp_path / "log.jsonl", chat("a"), chat("b", reward=1), chat("c"))
    (tmp_path / "verdicts.csv").write_bytes(text.encode())
    assert import_files([log], store, tmp_path / "verdicts.csv")
    assert import_files([log], store)
    assert outcomes(store) == {"a": "success", "b": "failure", "c": "unknown"}


def test_verdicts_can_follow_later_without_the_logs(tmp_path, store):
    assert import_files([save(tmp_path / "log.jsonl", chat("a"))], store)
    (verdicts := tmp_path / "verdicts.csv").write_text("task_id,outcome\na,success\n")
    for paths in ([], [verdicts]):
        with pytest.raises(EnvrigError, match="--verdicts"):
            import_files(paths, store)
    assert import_files([], store, verdicts)
    assert outcomes(store) == {"a": "success"}


def test_a_verdict_that_is_unclear_is_named_and_the_others_are_taken(tmp_path, store, capsys):
    log = save(tmp_path / "log.jsonl", *map(chat, "abc"), chat("d", trial=0), chat("d", trial=1))
    verdicts, one_of_two = tmp_path / "verdicts.csv", read(log)[0][-1].episode_id
    verdicts.write_text(f"task_id,outcome,episode_id\na,1\nb,maybe\nc,1\nc,0\nd,1\nz,1\n,0,{one_of_two}\n")
    assert not import_files([log], store, verdicts)
    said = capsys.readouterr().err
    for problem in (
        "line 3: 'maybe' is no verdict",
        "line 5: another row",
        "line 6: 2 episodes",
        "line 7: no imported",
    ):
        assert problem in said
    graded = query_store(store, "SELECT task_id, outcome FROM episodes WHERE outcome <> 'unknown' ORDER BY ALL").rows
    assert graded == [("a", "success"), ("d", "failure")]
    verdicts.write_text("name,grade\na,1\n")
    with pytest.raises(EnvrigError, match="needs a header"):
        import_files([log], store, verdicts)


def test_keys_are_masked_wherever_they_stand_and_reach_no_file_or_message(tmp_path, store, monkeypatch, capsys):
    secret = "Zq7" * 12
    monkeypatch.setenv("HOUSE_TOKEN", "open sesame Zq7")
    texts = [f"sk-proj-{secret}", f"ghp_{secret}", f"Bearer {secret}", f'"api_key": "{secret}"', "open sesame Zq7"]
    texts += [f"postgres://me:{secret}@db/x", f"export MY_API_KEY={secret}"]
    logs = []
    for at, text in enumerate(texts):
        calls = [{"function": {"name": "run", "arguments": json.dumps({"line": f"x\n{text}", "api_key": secret})}}]
        said = [{"role": role, "content": f"use {text} now"} for role in ("system", "user", "assistant", "tool")]
        said[2]["tool_calls"] = calls
        logs += [chat(at, messages=said, error=text), chat(at, reward=text)]
    import_files([save(tmp_path / "log.jsonl", *logs)], store)
    kept = [query_store(store, f"FROM '{file}'").rows for file in store.parent.rglob("*.parquet")]
    assert "Zq7" not in str([kept, capsys.readouterr()])
    assert query_store(
        store, "SELECT observation FROM steps JOIN episodes USING (episode_id) WHERE task_id = '0'"
    ).rows == [("use [masked] now",)]


@pytest.mark.parametrize("place", ["instructions", "goal", "prose", "tool", "argument", "result", "error"])
def test_a_key_is_masked_when_it_stands_in_one_place_only(place):
    texts = defaultdict(lambda: "plain", {place: "sk-" + "Zq7" * 12})
    transcript = Transcript(error=texts.get("error"))
    transcript.system(texts["instructions"])
    transcript.user(texts["goal"])
    transcript.agent(texts["prose"], [tool_call(texts["tool"], {"line": texts["argument"]})])
    transcript.result(texts["result"])
    row = str(transcript.row("mine"))
    assert "[masked]" in row and "Zq7" not in row


def test_what_only_looks_like_a_key_stays(tmp_path):
    text = (
        "task-scheduler-configuration-v2 sk-learn api_key = settings.OPENAI_API_KEY_NAME http://host:80/a@b "
        + "a1" * 20
    )
    assert read_one(save(tmp_path / "log.json", [{"role": "user", "content": text}])).goal == text


@pytest.mark.parametrize(("name", "limit"), [("a.json", files.MAX_DOCUMENT_BYTES), ("a.jsonl", files.MAX_FILE_BYTES)])
def test_a_file_beyond_its_limit_is_refused_by_its_size(name, limit, tmp_path):
    os.truncate(file := save(tmp_path / name, chat()), limit + 1)  # a hole, which takes no space on disk
    rows, [problem] = read(file)
    file.unlink()
    assert not rows
    assert f"larger than {limit:,} bytes" in problem


def test_a_line_or_sample_that_is_too_long_or_too_deep_costs_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 300_000)
    long = {"note": "x" * 700_000}
    lines = [json.dumps(chat("a") | long), "[" * 100_000 + "]" * 100_000, json.dumps(chat("b"))]
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    zipped = eval_file(tmp_path / "run.eval", inspect_sample(0) | long, inspect_sample("c"))
    rows, (too_long, too_deep, too_large) = read(tmp_path)
    assert [row.task_id for row in rows] == ["b", "c"]
    assert "line 1: it is longer than 300,000 bytes" in too_long
    assert f"line 2: it is nested more than {files.MAX_NESTING} deep" in too_deep
    assert "0_epoch_1.json: unpacked, it is larger" in too_large
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 600_000)
    assert read(zipped) == ([], [f"{zipped}: unpacked, it is larger than 600,000 bytes. Split it"])


def test_mutated_logs_are_imported_or_named_and_never_crash(tmp_path, store):
    rng, folder = random.Random(0), tmp_path / "logs"
    extras = [chat(reward=1, usage={"total_tokens": 5}), small_logs.inspect() | {"samples": [inspect_sample()] * 2}]
    texts = [json.dumps(log) for log in [*(log() for log in LOGS), *extras]]
    folder.mkdir()
    for number in range(1000):
        text = texts[number % len(texts)].replace("menu", str(number))  # a repeat would not reach the store
        data = bytearray(mutated(text, rng).encode())
        if number % 10 == 0:
            data[rng.randrange(len(data))] = rng.randrange(256)
        (folder / f"{number}.jsonl").write_bytes(data)
    assert not import_files([folder], store, success_at=1)
    assert sorted(query_store(store, "SELECT DISTINCT source FROM episodes").rows) == [(name,) for name in SOURCES]


def test_a_reason_for_a_loss_is_no_error_a_replys_id_is_no_task_and_a_new_grade_is_taken(tmp_path, store):
    talk = {
        "messages": [{"role": "user", "content": "Add up."}, {"role": "assistant", "content": "GIT_TOKEN=" + "a1" * 14}]
    }
    log = tmp_path / "log.jsonl"
    for grade, outcome in (({"reward": 0, "error": "wrong sum"}, "failure"), ({"reward": 1}, "success")):
        log.write_text(json.dumps(talk | grade | {"id": "reply-1", "object": "chat.completion"}))
        assert import_files([log], store, None)
        assert query_store(store, "SELECT outcome, task_id = 'reply-1' FROM episodes").rows == [(outcome, False)]
    assert "a1a1" not in str(query_store(store, "FROM steps").rows)


def test_a_gzip_that_is_cut_or_unpacks_to_too_much_is_named_and_its_whole_lines_are_kept(tmp_path, monkeypatch):
    lines = save(tmp_path / "plain.jsonl", *map(chat, range(100))).read_bytes()
    (cut := tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(lines)[:-30])
    rows, [problem] = read(cut)
    assert len(rows) > 50 and "the compressed file is damaged or cut off" in problem
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10_000)
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 10_000)
    for name in ("large.jsonl.gz", "large.json.gz"):
        (tmp_path / name).write_bytes(gzip.compress(lines))
        rows, [problem] = read(tmp_path / name)
        assert len(rows) < 20 and "unpacked" in problem and "larger than 10,000 bytes" in problem
