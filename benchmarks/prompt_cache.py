"""How much of the agent's prompts on tau-bench retail repeats the start of an earlier request.

The preset runs against a script, whose agent makes one lookup and the task's reference calls, and speaks before each.
Only whole messages count as repeated, as for a provider that caches at their ends. Tokens are GPT-2's.

Usage: python benchmarks/prompt_cache.py CHECKOUT_OF_TAU_BENCH
"""

import json
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

from transformers import AutoTokenizer

import envrig
from envrig.testing import ScriptedEndpoint, play_every_role

SPEECH = "Thank you. I have found your account, and here is what I can do for you next. Shall I go ahead with that?"


def script_for(checkout: str):
    env = envrig.make("tau-bench", user=envrig.Model("never called"), data=checkout)
    tasks = {theirs.instruction: theirs for _, theirs in env._listed.values()}
    wishes = list(tasks)

    def script(body):
        messages = body["messages"]
        turn = sum(each["role"] == "assistant" for each in messages)
        if len(messages) > 1 and body["model"] == "customer":
            number = next(at for at, wish in enumerate(wishes) if wish in messages[0]["content"])
            stops = "Goodbye" in messages[-1]["content"]
            return (
                "###STOP###" if stops else "Yes." if turn else f"Case {number}, call {body['seed']}: {wishes[number]}"
            )
        if len(messages) == 1 or "tools" not in body:
            return play_every_role(body)
        task = tasks[wishes[int(re.search(r"Case (\d+),", messages[1]["content"])[1])]]
        calls = [("get_user_details", {"user_id": task.user_id}), *((each.name, each.kwargs) for each in task.actions)]
        if turn % 2 == 0:
            return SPEECH if turn // 2 < len(calls) else "Goodbye."
        name, args = calls[turn // 2]
        function = {"name": name, "arguments": json.dumps(args)}
        return {"content": None, "tool_calls": [{"id": f"c{turn}", "type": "function", "function": function}]}

    return script


def main() -> None:
    checkout = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as folder, ScriptedEndpoint(script_for(checkout)) as server:
        models = {"llm.model": "agent", "user.llm.model": "customer", "llm.base_url": server.url, "llm.concurrency": 2}
        sizes = {"env.train_tasks": 5, "env.eval_tasks": 10, "baseline.rollouts": 2, "designer.rollouts": 2}
        run = envrig.Experiment.create(folder, "tau-bench").run(
            {"env.data": checkout, "designer.max_revisions": 0} | models | sizes
        )
        episodes = len(run.episodes)
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokens_in = cache(lambda text: len(tokenizer.encode(text, verbose=False)))
    requests = [each for each in server.requests if "tools" in each and len(each["messages"]) > 1]
    seen, repeated, total = set(), 0, 0
    for request in requests:
        start = 0
        for part in map(json.dumps, [request["tools"], *request["messages"]]):
            start = hash((start, part))
            repeated, total = repeated + tokens_in(part) * (start in seen), total + tokens_in(part)
            seen.add(start)
    print(f"{episodes} episodes, {len(requests)} calls, {total:,} prompt tokens, {repeated / total:.1%} repeated")


if __name__ == "__main__":
    main()
