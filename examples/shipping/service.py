"""A support agent on the `openai` package, with an exported bank in its prompt and a guard around its tools.

Usage: python service.py BANK MODEL "the customer's message"...
"""

import json
import sys
from typing import Any

import openai

import envrig

POLICY = "You handle returns. Look an order up before you refund it."
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS: Any = [{"type": "function", "function": {"name": name, "parameters": ORDER}} for name in ("look_up", "refund")]
RULE = {"first": "^look_up", "then": "^refund", "message": "Look that order up first."}
RULES = envrig.Wrapper(layers=[envrig.Contract(use="require_before", args=dict(RULE))])
MAX_CALLS = 10


def run_tool(name: str, args: dict[str, Any]) -> str:
    return f"Order {args['order']} arrived broken." if name == "look_up" else f"Order {args['order']} is refunded."


def answer(bank: envrig.Bank, model: str, conversation: dict[str, Any], said: str) -> str:
    """One request. `conversation` is plain data, for your database."""
    messages = conversation.setdefault("messages", [])
    messages.append({"role": "user", "content": said})
    skills = bank.prompt([each["content"] for each in messages if each["role"] == "user"])
    start: Any = [{"role": "system", "content": POLICY}, {"role": "user", "content": skills}]
    guard = envrig.Guard(RULES, memory=conversation.get("guard"))
    for _ in range(MAX_CALLS):
        reply = openai.chat.completions.create(model=model, messages=start + messages, tools=TOOLS).choices[0].message
        messages.append(reply.model_dump(exclude_none=True))
        for call in messages[-1].get("tool_calls", ()):
            result = guard.call(call["function"]["name"], json.loads(call["function"]["arguments"]), run_tool)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        conversation["guard"] = guard.save()
        if not reply.tool_calls:
            break
    return reply.content or ""


if __name__ == "__main__":
    folder, model, *turns = sys.argv[1:]
    bank, stored = envrig.Bank.load(folder), "{}"
    for turn in turns:
        print(answer(bank, model, conversation := json.loads(stored), turn))
        stored = json.dumps(conversation)
