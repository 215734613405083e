"""One small episode as each log format holds it: `ls` works, `cat b` fails, and the agent says that it is done."""

import json

GOAL, DONE, MISSING = "Find the café's menu.", "It is in a.", "Error: no file b"
COMMANDS = (("c1", "ls", "a"), ("c2", "cat b", MISSING))
LOOK, VERIFY, SETTLE = ("look_up", {"order": 7}), ("verify_customer", {}), ("settle", {"answer": "refund"})
ASKED = {"role": "user", "content": GOAL}


def arguments(command):
    return json.dumps({"command": command})


def chat(task_id="t1", **envelope):
    messages = [{"role": "system", "content": "Be brief."}, dict(ASKED)]
    for key, command, result in COMMANDS:
        call = {"id": key, "type": "function", "function": {"name": "bash", "arguments": arguments(command)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": key, "content": result})
    return {"task_id": task_id, "messages": [*messages, {"role": "assistant", "content": DONE}], **envelope}


def response_items(key, command, result):
    return [
        {"type": "function_call", "call_id": key, "name": "bash", "arguments": arguments(command)},
        {"type": "function_call_output", "call_id": key, "output": result},
    ]


def response_message(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def responses():
    output = [{"type": "reasoning", "summary": []}, *(item for each in COMMANDS for item in response_items(*each))]
    return {"request": {"input": GOAL}, "response": {"output": [*output, response_message(DONE)]}, "reward": 1}


def atif():
    steps = [{"source": "user", "message": [{"type": "text", "text": GOAL}]}]
    for key, command, result in COMMANDS:
        calls = [{"tool_call_id": key, "function_name": "bash", "arguments": {"command": command}}]
        seen = {"results": [{"source_call_id": key, "content": result}]}
        steps.append({"source": "agent", "message": "", "tool_calls": calls, "observation": seen})
    steps.append({"source": "agent", "message": DONE, "metrics": {"prompt_tokens": 9, "completion_tokens": 2}})
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.8", "agent": {"name": "mine", "version": "1"}, "steps": numbered}


def inspect_sample(sample_id=1, value="I"):
    messages = [{"role": "user", "content": "attachment://goal"}]
    for key, command, result in COMMANDS:
        call = {"id": key, "function": "bash", "arguments": {"command": command}, "type": "function"}
        answer = {"content": "", "error": {"message": result}} if result == MISSING else {"content": result}
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": key, **answer},
        ]
    messages.append({"role": "assistant", "content": [{"type": "text", "text": DONE}]})
    scores = {"match": {"value": value}}
    return {"id": sample_id, "epoch": 1, "messages": messages, "scores": scores, "attachments": {"goal": GOAL}}


def inspect():
    return {"version": 2, "status": "success", "eval": {"task": "menu"}, "samples": [inspect_sample()]}


def mini_swe_agent(exit_status="Submitted"):
    messages = [dict(ASKED)]
    for _, command, result in COMMANDS:
        messages.append({"role": "assistant", "content": f"THOUGHT: look.\n\n```bash\n{command}\n```"})
        messages.append({"role": "user", "content": result})
    messages.append({"role": "assistant", "content": DONE})
    return {"trajectory_format": "mini-swe-agent-1", "info": {"exit_status": exit_status}, "messages": messages}


def mini_swe_agent_on_responses():
    messages = [dict(ASKED)]
    for key, command, result in COMMANDS:
        call, output = response_items(key, command, result)
        extra = {"actions": [{"command": command, "tool_call_id": key}]}
        messages += [{"object": "response", "output": [call], "reasoning": {"effort": "low"}, "extra": extra}, output]
    messages.append({"object": "response", "output": [response_message(DONE)]})
    return mini_swe_agent() | {"trajectory_format": "mini-swe-agent-1.1", "messages": messages}


def swe_agent():
    steps = [{"action": f"{command}\n", "thought": "Look.", "observation": result} for _, command, result in COMMANDS]
    history = [{"role": "user", "content": "An example.", "is_demo": True}, dict(ASKED)]
    last = {"action": "", "thought": DONE, "observation": ""}
    return {"trajectory": [*steps, last], "history": history, "info": {"exit_status": "submitted"}}


def tau_bench():
    return [{"task_id": 7, "trial": 0, "reward": 0.0, "info": {}, "traj": chat()["messages"]}]


def tau2_bench():
    messages = [dict(ASKED), {"role": "user", "tool_calls": [{"id": "u", "name": "check_phone", "arguments": {}}]}]
    messages.append({"role": "tool", "id": "u", "requestor": "user", "content": "Only the user sees this."})
    for key, command, result in COMMANDS:
        call = {"id": key, "name": "bash", "arguments": {"command": command}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "id": key, "content": result, "error": result == MISSING})
    messages.append({"role": "assistant", "content": DONE})
    run = {"task_id": "7", "messages": messages, "reward_info": {"reward": 1.0}, "termination_reason": "user_stop"}
    return {"info": {"environment_info": {"policy": "Be brief."}}, "simulations": [run]}


def spans():
    """Each call of the model repeats the conversation so far."""
    said = [{"role": "user", "parts": [{"type": "text", "content": GOAL}]}]
    for key, command, result in COMMANDS:
        call = {"type": "tool_call", "id": key, "name": "bash", "arguments": {"command": command}}
        said.append({"role": "assistant", "parts": [call]})
        said.append({"role": "tool", "parts": [{"type": "tool_call_response", "id": key, "response": result}]})
    said.append({"role": "assistant", "parts": [{"type": "text", "content": DONE}]})
    return [
        {
            "context": {"trace_id": "0x1", "span_id": f"0x{at}"},
            "start_time": f"2026-01-01T00:00:0{at}Z",
            "attributes": {
                "gen_ai.operation.name": "chat",
                "gen_ai.input.messages": json.dumps(said[:at]),
                "gen_ai.output.messages": json.dumps([said[at]]),
            },
        }
        for at in (5, 1, 3)
    ]


def otlp():
    listed = [
        {
            "traceId": "01",
            "spanId": span["context"]["span_id"],
            "startTimeUnixNano": str(int(span["context"]["span_id"], 16) * 2),  # 10 comes after 2, but not as text
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in span["attributes"].items()],
        }
        for span in spans()
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}


# Each with its format, its outcome and its count of steps.
LOGS = {
    chat: ("openai-chat", "unknown", 3),
    responses: ("openai-responses", "success", 2),
    atif: ("atif", "unknown", 3),
    inspect: ("inspect", "failure", 3),
    mini_swe_agent: ("mini-swe-agent", "unknown", 3),
    mini_swe_agent_on_responses: ("mini-swe-agent", "unknown", 3),
    swe_agent: ("swe-agent", "unknown", 3),
    tau_bench: ("tau-bench", "failure", 3),
    tau2_bench: ("tau-bench", "success", 3),
    spans: ("otel-genai", "unknown", 3),
    otlp: ("otel-genai", "unknown", 3),
}


def chat_of_calls(task, reward, *calls, trial=0):
    messages = [{"role": "user", "content": f"Help me with case {task}."}]
    for name, arguments in calls:
        function = {"name": name, "arguments": json.dumps(arguments)}
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": "Done."})
    return {"task_id": str(task), "trial": trial, "reward": reward, "messages": messages}


def hasty_logs():
    """16 of 20 losses and 1 of 20 wins settle unverified."""
    careful, hasty = (LOOK, VERIFY, SETTLE), (LOOK, SETTLE)
    losses = [chat_of_calls(n, 0, *(hasty if n < 16 else careful)) for n in range(20)]
    return losses + [chat_of_calls(n, 1, *(hasty if n == 20 else careful)) for n in range(20, 40)]


def save(path, *records):
    """One record to a line, or one indented document if the name does not end in .jsonl."""
    path.parent.mkdir(parents=True, exist_ok=True)
    indent = None if path.suffix == ".jsonl" else 1
    path.write_text("".join(json.dumps(each, indent=indent, ensure_ascii=False) + "\n" for each in records), "utf-8")
    return path
