"""CPU per step and throughput, beside Inspect: one scripted endpoint, and the same loop over one tool.

Usage: python benchmarks/beside_inspect.py [--inspect PYTHON] [--latency SECONDS] [--in-flight N]...
PYTHON is that of an environment with `inspect-ai` and `openai`. The endpoint's CPU is not counted. A run of two
steps an episode is subtracted from the CPU, so that starting up counts for neither. Throughput is taken at the
endpoint, from the first call of an episode to the last reply.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from envrig.testing import ScriptedEndpoint

ENVRIG = str(Path(sys.executable).parent / "envrig")
SHORT, LONG = 2, 30
GOAL = "Read page after page."
ENVIRONMENT = f"""
import envrig

class Pages(envrig.ToolEnvironment):
    def __init__(self, size: int):
        self.size = size

    def tasks(self):
        return [envrig.Task(f"t{{n}}", "{GOAL}", "test" if n else "train") for n in range(1 + self.size)]

    def start(self, task, seed):
        return "The book is open."

    @envrig.tool
    def read(self, page: int) -> str:
        "Read a page."
        return f"Page {{page}}: " + "some words " * 20

    def verdict(self):
        return envrig.Verdict.of(False)
"""
INSPECT = f"""
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool

@tool
def read():
    async def execute(page: int) -> str:
        '''Read a page.

        Args:
            page: Its number.
        '''
        return f"Page {{page}}: " + "some words " * 20
    return execute

url, in_flight, steps = sys.argv[1], *map(int, sys.argv[2:])
samples = [Sample("{GOAL}", target="end") for _ in range(in_flight)]
task = Task(samples, solver=[use_tools(read()), generate()], scorer=includes(), message_limit=1 + 2 * steps)
[log] = eval(task, model="openai-api/scripted/m", model_base_url=url, max_connections=in_flight, display="none")
assert log.status == "success", log.error
"""


def measure(command, folder, latency):
    """Steps, CPU seconds, and the seconds over which the endpoint was busy."""
    replied, ids = [], itertools.count()

    def script(request):
        if GOAL in str(request["messages"][:2]):
            time.sleep(latency)
            replied.append(time.perf_counter())
        name = request["tools"][0]["function"]["name"]
        function = {"name": name, "arguments": json.dumps({"page": len(request["messages"])})}
        return {"content": None, "tool_calls": [{"id": f"call_{next(ids)}", "type": "function", "function": function}]}

    with ScriptedEndpoint(script, keep_requests=False) as server:
        before = os.times()
        subprocess.run(
            command(server.url),
            cwd=folder,
            check=True,
            env=os.environ | {"SCRIPTED_API_KEY": "none"},
            stdout=subprocess.DEVNULL,
        )
        after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return len(replied), cpu, max(replied) - min(replied) + latency


def of_envrig(in_flight, steps, latency):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ENVRIG, "init", folder], check=True, capture_output=True)
        (Path(folder) / "pages.py").write_text(ENVIRONMENT)
        settings = ["env.bridge=pages:Pages", f"env.eval_tasks={in_flight}", f"env.max_steps={steps}", "agent.kind=llm"]
        settings += [f"env.size={in_flight}", "llm.model=m", f"llm.concurrency={in_flight}"]
        command = [ENVRIG, "eval", "--name", "timed", *(f"-S{each}" for each in settings)]
        return measure(lambda url: [*command, f"-Sllm.base_url={url}"], folder, latency)


def of_inspect(python, in_flight, steps, latency):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "task.py").write_text(INSPECT)
        return measure(lambda url: [python, "task.py", url, str(in_flight), str(steps)], folder, latency)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect", metavar="PYTHON")
    parser.add_argument("--latency", type=float, default=1)
    parser.add_argument("--in-flight", type=int, action="append")
    options = parser.parse_args()
    tools = {"envrig": of_envrig} | ({"Inspect": partial(of_inspect, options.inspect)} if options.inspect else {})
    for in_flight, (name, run) in itertools.product(options.in_flight or (64, 256), tools.items()):
        few, little, _ = run(in_flight, SHORT, 0)
        steps, cpu, busy = run(in_flight, LONG, options.latency)
        share = steps * options.latency / in_flight / busy
        print(
            f"{name}, {in_flight} in flight: {1000 * (cpu - little) / (steps - few):.1f} ms of CPU a step, "
            f"{1000 * cpu / steps:.1f} with start-up; {share:.0%} of ideal over {steps} steps",
            flush=True,
        )


if __name__ == "__main__":
    main()
