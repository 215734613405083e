"""Small logs in the shapes that today's harnesses write."""

import bz2
import gzip
import json
import lzma
import random
from collections import Counter

import pytest
from log_tools import mutated, read

from envrig.cli.import_logs import import_files
from envrig.logs import files
from envrig.logs.importing.importer import import_logs
from envrig.results.store.query import query_store

SOURCES = {
    "claude-code": "claude-code",
    "codex-flat": "codex",
    "codex-rollout": "codex",
    "harbor-request-dumps": "atif",
    "harbor-step-detail": "atif",
    "harbor-two-copies": "atif",
    "langfuse": "langfuse",
    "nested-message": "openai-chat",
    "openhands-events": "openhands",
    "openinference": "openinference",
    "otel-subagent": "otel-genai",
    "verifiers": "verifiers",
}


@pytest.fixture
def case(real_data):
    def log_of(name):
        folder = real_data("field-cases") / name
        expected = json.loads((folder / "expected.json").read_text())
        return folder / expected.pop("import_path"), expected

    return log_of


def lines_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def save(file, lines):
    file.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return file


@pytest.mark.parametrize("name", SOURCES)
def test_each_case_gives_what_is_expected(name, case, tmp_path):
    log, expected = case(name)
    store = tmp_path / "s.duckdb"
    assert import_files([log], store)
    episodes = query_store(store, "SELECT task_id, goal, steps, tokens, outcome, source FROM episodes").rows
    task_ids, goals, steps, tokens, outcomes, sources = zip(*episodes, strict=True)
    played = query_store(store, "SELECT tool, observation, error NOTNULL FROM steps").rows
    calls = [step for step in played if step[0] != "say"]
    found = {
        "episodes": len(episodes),
        "tasks": len(set(task_ids)),
        "task_ids": sorted(task_ids),
        "goal": goals[0],
        "steps": sum(steps),
        "tokens": sum(tokens),
        "outcomes": Counter(outcomes),
        "tool_calls": len(calls),
        "failed_calls": sum(failed for *_, failed in calls),
        "failed_steps": sum(failed for *_, failed in played),
        "observations": {tool: seen for tool, seen, _ in calls},
    }
    del expected["right"]
    assert ({key: found[key] for key in expected}, set(sources)) == (expected, {SOURCES[name]})
    assert all(goals)


def test_one_result_for_a_batch_of_calls_comes_after_the_last(case):
    [row] = [row for row in read(case("harbor-step-detail")[0])[0] if row.task_id == "label-pots"]
    assert [step.observation.text[-5:] for step in row.record.steps[:2]] == ["", "basil"]


@pytest.mark.parametrize("name", ["claude-code", "codex-rollout"])
def test_a_session_that_goes_on_stays_one_episode_and_another_is_a_second(name, case, tmp_path):
    lines, store, file = lines_of(case(name)[0]), tmp_path / "s.duckdb", tmp_path / "session.jsonl"
    for given in (lines[:9], lines, lines[:9], lines[:11]):
        assert import_files([save(file, given)], store)
    assert query_store(store, "SELECT steps FROM episodes").rows == [(3,)]
    other = json.loads(json.dumps(lines).replace('"s1"', '"s2"').replace("000002", "000003"))
    assert import_files([save(file, lines + other)], store)
    assert query_store(store, "SELECT steps FROM episodes").rows == [(3,), (3,)]


def test_a_sub_agents_lines_are_not_the_agents(case, tmp_path):
    lines = lines_of(case("claude-code")[0])
    inner = [line | {"isSidechain": True, "uuid": f"inner-{at}"} for at, line in enumerate(lines[2:])]
    [plain], [mixed] = (
        read(save(tmp_path / "a.jsonl", lines))[0],
        read(save(tmp_path / "b.jsonl", lines[:6] + inner + lines[6:]))[0],
    )
    assert plain == mixed
    result = import_logs([save(tmp_path / "agent-1.jsonl", inner)], tmp_path / "s.duckdb")
    assert not result.ok and "sub-agent" in result.ignored_files[tmp_path / "agent-1.jsonl"]


@pytest.mark.parametrize("name", ["claude-code", "codex-flat", "nested-message"])
def test_a_run_with_a_hole_is_refused_whole(name, case, tmp_path):
    *first, last = case(name)[0].read_text().splitlines(keepends=True)
    (file := tmp_path / "log.jsonl").write_text("".join([*first, last[:30] + "\n", last]))
    rows, problems = read(file)
    assert rows == [] and f"line {len(first) + 1}" in problems[0] and "make a run together" in problems[1]


def test_an_import_that_adds_nothing_says_why_once_and_fails(tmp_path, capsys):
    spans = [{"spanId": "1", "traceId": "t", "startTime": 1, "attributes": {"http.method": "GET"}}]
    cases = [(spans, "no model's call"), ([{"level": "info"}] * 50, "49 more"), ([{"role": "assistant"}], "no task")]
    for lines, why in cases:
        assert not import_files([save(tmp_path / "log.jsonl", lines)], tmp_path / "s.duckdb")
        said = capsys.readouterr().err
        assert said.count("log.jsonl") == 1 and why in said and not (tmp_path / "s.duckdb").exists()


def test_a_reply_of_vercels_sdk_in_langfuse_keeps_the_call_beside_its_text(tmp_path):
    asked = [{"role": "user", "content": [{"type": "text", "text": "When?"}]}]
    call = {"toolCallId": "c", "toolName": "tides"}
    reply = {
        "role": "assistant",
        "content": [{"type": "text", "text": "I look."}, call | {"type": "tool-call", "input": {"port": "A"}}],
    }
    answer = {"role": "tool", "content": [call | {"type": "tool-result", "output": {"type": "text", "value": "14:10"}}]}
    turns = [(asked, "I look."), ([*asked, reply, answer], "At 14:10.")]
    about = {"traceId": "t", "type": "GENERATION"}
    lines = [
        about | {"id": f"o{n}", "startTime": f"{n}", "input": json.dumps(i), "output": o}
        for n, (i, o) in enumerate(turns)
    ]
    [row], _ = read(save(tmp_path / "observations.jsonl", lines))
    assert (str(row.record.steps[0].action), row.record.steps[0].observation.text) == ('tides(port="A")', "14:10")


def test_events_of_the_openhands_sdk_in_an_evaluations_output(tmp_path):
    def event(number, kind, source, **more):
        return {"id": f"e{number}", "timestamp": "", "kind": kind, "source": source} | more

    calls = [
        event(n, "ActionEvent", "agent", tool_name="terminal", tool_call={"arguments": f'{{"command": "{name}"}}'})
        | {"llm_response_id": "r", "action": {"command": name}}
        for n, name in ((1, "ls"), (2, "pwd"))
    ]
    seen = [{"content": [{"type": "text", "text": text}], "exit_code": code} for text, code in (("/", 0), ("no", 2))]
    history = [event(0, "MessageEvent", "user", llm_message={"content": [{"type": "text", "text": "Look."}]}), *calls]
    history += [
        event(5 - n, "ObservationEvent", "environment", action_id=f"e{n}", observation=seen[2 - n]) for n in (2, 1)
    ]
    [row], _ = read(
        save(tmp_path / "output.jsonl", [{"instance_id": "t", "history": history, "report": {"resolved": True}}])
    )
    assert (row.task_id, row.outcome, row.goal, row.steps) == ("t", "success", "Look.", 1)
    assert [(step.observation.text, bool(step.observation.error)) for step in row.record.steps] == [
        ("no", True),
        ("/", False),
    ]


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz"])
def test_a_compressed_log_is_read_and_one_that_unpacks_to_too_much_is_refused_unparsed(
    suffix, case, tmp_path, monkeypatch
):
    opener = {"gz": gzip.open, "zst": files.ZstdFile, "bz2": bz2.open, "xz": lzma.open}[suffix]
    plain, packed = case("codex-rollout")[0], tmp_path / f"rollout.jsonl.{suffix}"
    with opener(packed, "wb") as stream:
        stream.write(plain.read_bytes())
    assert read(tmp_path) == read(plain)
    packed.write_bytes(packed.read_bytes()[:-20])
    assert "damaged or cut off" in read(packed)[1][-1]
    with opener(packed, "wb") as stream:
        stream.write(plain.read_bytes() + b"\n" * 9_000_000)
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 10_000)
    rows, [problem] = read(packed)
    assert rows == [] and "unpacked, it is larger" in problem


@pytest.mark.parametrize("name", [name for name in SOURCES if not name.startswith("harbor")])
def test_a_damaged_log_gives_episodes_or_a_reason(name, case, tmp_path):
    log, rng, outcomes = case(name)[0], random.Random(name), set()
    is_lines = log.suffix == ".jsonl"
    text = json.dumps(lines_of(log)) if is_lines else log.read_text()
    for _ in range(100):
        damaged = json.loads(mutated(text, rng))
        rows, problems = read(save(tmp_path / "log.jsonl", damaged if is_lines else [damaged]))
        assert all(problem.startswith(str(tmp_path)) for problem in problems)
        outcomes.add(bool(rows))
    assert True in outcomes
