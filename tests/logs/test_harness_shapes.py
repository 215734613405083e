"""Invented logs in shapes that public logs of each harness have."""

import json

import pytest
from log_tools import read

ASKED = {"llm.input_messages": [{"message.role": "user", "message.content": "When?"}]}
TIDES = 'tides(port="A")'


@pytest.fixture
def log(tmp_path):
    def saved(*lines):
        (file := tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return file

    return saved


def played(file):
    [row], problems = read(file)
    assert not problems
    return row.goal, [(str(step.action), step.observation.text) for step in row.record.steps]


def claude(kind, content, **more):
    return {"type": kind, "sessionId": "s", "message": {"content": content} | more}


def test_claude_code_keeps_a_queued_prompt_and_says_how_the_run_ended(log):
    lines = claude("user", "When?"), claude("assistant", "I look.", usage={"input_tokens": 7.0, "output_tokens": "2"})
    queued = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "In port A."}}
    [row], _ = read(log(*lines, queued, {"type": "result", "subtype": "error_max_turns"}))
    assert (row.record.ending, row.record.tokens, row.record.steps[0].observation.text) == ("steps", 9, "In port A.")
    [row], _ = read(log(*lines, {"type": "result", "subtype": "error_during_execution"}))
    assert row.outcome == "error"


def test_another_log_after_a_session_is_not_dropped_unseen(log):
    chat = {"messages": [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]}
    rows, [problem] = read(log(claude("user", "When?"), claude("assistant", "Now."), chat))
    assert not rows and "claude-code and openai-chat" in problem


@pytest.mark.parametrize("head", [{}, {"instructions": None, "cwd": "/"}])
def test_codex_with_a_bare_head_a_skill_and_a_search_for_tools(head, log):
    file = log(
        {"id": "00000000-0000-4000-8000-000000000001", "timestamp": ""} | head,
        *({"type": "message", "role": "user", "content": text} for text in ("When?", "<skill>Tides</skill>")),
        {"type": "tool_search_call", "call_id": "c", "arguments": {"query": "sea"}},
        {"type": "tool_search_output", "call_id": "c", "tools": ["tides"]},
    )
    assert played(file) == ("When?", [('tool_search(query="sea")', '["tides"]')])


def phoenix(attributes, **more):
    return {"context": {"trace_id": "t", "span_id": "1"}, "start_time": 1, "span_kind": "LLM"} | {
        "attributes": attributes,
        **more,
    }


def test_phoenix_lists_the_items_of_one_reply_as_messages(log):
    call = {"message.tool_calls": [{"tool_call.function": {"name": "tides", "arguments": '{"port": "A"}'}}]}
    attributes = ASKED | {"llm.output_messages": [{"message.contents": [{"message_content.type": "reasoning"}]}]}
    attributes["llm.output_messages"] += [call, call]
    row = {"context.trace_id": "t", "context.span_id": "1", "start_time": 1, "span_kind": "LLM"}
    row |= {f"attributes.{name}": value for name, value in attributes.items()}
    for shape in (phoenix(attributes), {"data": [phoenix(attributes)]}, row):
        assert played(log(shape)) == ("When?", [(TIDES, "")] * 2)


def test_a_failed_call_of_the_model_in_phoenix_is_an_error(log):
    [row], _ = read(log(phoenix(ASKED, status_code="ERROR", status_message="Too many requests")))
    assert (row.outcome, row.error) == ("error", "Too many requests")


def generation(given, output, **more):
    return {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": "1", "input": given, "output": output} | more


def test_langfuse_with_a_whole_response_or_typed_parts(log):
    call = {"name": "tides", "arguments": {"port": "A"}}
    response = {"object": "response", "output": [call | {"type": "function_call", "call_id": "c"}]}
    parts = [{"role": "assistant", "parts": [call | {"type": "tool_call", "id": ["run", "c"]}]}]
    for output in (response, parts):
        assert played(log(generation("When?", output))) == ("When?", [(TIDES, "")])


def test_a_call_in_an_unknown_shape_is_refused_and_an_answer_in_json_is_kept(log):
    rows, [problem] = read(log(generation("When?", {"message": {"content": [{"toolUse": {"name": "tides"}}]}})))
    assert not rows and "tool calls in a provider's shape" in problem
    assert "noon" in played(log(generation("When?", {"time": "noon"})))[1][0][0]


def test_gemini_in_langfuse_is_read_by_its_attributes_or_refused(log):
    given, output = {"contents": [{"role": "user", "parts": [{"text": "When?"}]}]}, {"content": {}}
    rows, [problem] = read(log(generation(given, output)))
    assert not rows and "Gemini" in problem
    attributes = {"llm.input_messages.0.message.content": "When?", "llm.output_messages.0.message.content": "Now."}
    file = log(generation(given, output, metadata={"attributes": attributes}))
    assert played(file) == ("When?", [('say(text="Now.")', "")])


def test_openhands_gives_the_models_own_arguments_and_refuses_an_unknown_source(log):
    calls = [{"id": id_, "function": {"name": "tides", "arguments": {"port": id_}}} for id_ in "BA"]
    about = {"tool_call_id": "A", "model_response": {"choices": [{"message": {"tool_calls": calls}}]}}
    task = {"id": 0, "source": "user", "action": "message", "args": {"content": "When?"}}
    action = {"id": 1, "source": "agent", "action": "run", "args": {"hidden": False}, "tool_call_metadata": about}
    assert played(log(task, action)) == ("When?", [(TIDES, "")])
    rows, [problem] = read(log(task, action, action | {"source": "Agent"}))
    assert not rows and "source" in problem


def test_the_id_of_older_verifiers_names_no_task(log):
    rollouts = ((0, "When?"), (0, "Where?"), (1, "When?"))
    rows, _ = read(log(*({"id": id_, "prompt": text, "completion": "Now.", "reward": 1} for id_, text in rollouts)))
    assert rows[0].task_id == rows[2].task_id != rows[1].task_id


def test_two_environments_of_verifiers_share_no_task(log, tmp_path):
    line = {"example_id": 0, "prompt": "When?", "completion": "Now.", "reward": 1}
    file = log(line | {"task": "default"}, line | {"task": "moons"}, line | {"info": {"env_id": "winds"}})
    assert [row.task_id for row in read(file)[0]] == ["0", "moons/0", "winds/0"]
    (tmp_path / "metadata.json").write_text('{"env_id": "tides"}')
    assert [row.task_id for row in read(file)[0]] == ["tides/0", "moons/0", "winds/0"]
