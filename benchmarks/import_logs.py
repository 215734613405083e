"""How time and memory of `envrig import` grow with the number of episodes. Each size goes into a new store.

Usage: python benchmarks/import_logs.py [EPISODES...]     (default: 10000 100000)

The log is OpenAI chat JSONL. An episode has a system prompt and 20 steps, each with prose, a call and its result.
"""

import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from envrig.results.store.query import query_store

ENVRIG = str(Path(sys.executable).parent / "envrig")
STEPS = 20


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_bytes: int


def episode(number: int, rng: random.Random, prose: str) -> dict[str, Any]:
    def text(length: int) -> str:
        start = rng.randrange(len(prose) - 2 * length)
        return prose[start : start + rng.randrange(2 * length)]

    messages: list[dict[str, Any]] = [
        {"role": "system", "content": prose[:1000]},
        {"role": "user", "content": text(200)},
    ]
    for step in range(STEPS):
        function = {"name": f"tool_{rng.randrange(12)}", "arguments": json.dumps({"query": text(30), "page": step})}
        calls = [{"id": f"call_{step}", "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": text(80), "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": f"call_{step}", "content": text(300)})
    return {"task_id": number // 4, "trial": number % 4, "reward": rng.randrange(2), "messages": messages}


def write_log(path: Path, episodes: int) -> None:
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(2, 9))) for _ in range(5000)]
    prose = " ".join(rng.choices(words, k=500_000))
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(json.dumps(episode(number, rng, prose)) + "\n" for number in range(episodes))


def cost_of(*command: str) -> Cost:
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit)


def measure(episodes: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        log, store = Path(folder) / "log.jsonl", Path(folder) / "logs.duckdb"
        write_log(log, episodes)
        cost = cost_of(ENVRIG, "import", str(log), "--store", str(store))
        [counts] = query_store(store, "SELECT (SELECT count(*) FROM episodes), count(*) FROM steps").rows
        if counts != (episodes, episodes * STEPS):
            sys.exit(f"the store has {counts} episodes and steps, of {episodes} episodes in the log")
        print(
            f"{episodes:,} episodes, {log.stat().st_size / 1e6:,.0f} MB: {cost.wall:.1f} s of wall time, "
            f"{cost.cpu:.1f} s of CPU time, {cost.peak_bytes / 1e9:.2f} GB at most",
            flush=True,
        )
    return cost


if __name__ == "__main__":
    first, *rest = [measure(int(size)) for size in sys.argv[1:] or ("10000", "100000")]
    for later in rest:
        print(
            f"{later.wall / first.wall:.1f} times the first's wall time, {later.cpu / first.cpu:.1f} times its CPU time"
        )
