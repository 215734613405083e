"""Our CPU per model step, and the throughput of each stage that plays, with 64 calls in flight at 500 ms each.

The scripted endpoint runs in a process of its own, and its CPU is not counted. A second run, with one step an
episode, separates the cost of a step from that of starting processes and episodes.

Usage: python benchmarks/model_calls.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from envrig.experiment.layout import PAYING_STAGES, PLAYING_STAGES
from envrig.params.file import set_params

IN_FLIGHT, LATENCY, STEPS = 64, 0.5, 25
SETTINGS = [
    "seeds=[0]",
    "designer.objective=signal",
    "agent.kind=llm",
    "designer.kind=llm",
    "llm.model=scripted",
    f"llm.concurrency={IN_FLIGHT}",
    "env.train_tasks=128",
    "baseline.rollouts=2",
    "designer.rollouts=2",
    "designer.max_revisions=0",
]


def timed(stage: str, folder: Path) -> tuple[float, float]:
    """The wall and CPU seconds of a stage's whole process and its workers, start-up and output included."""
    before, started = os.times(), time.perf_counter()
    subprocess.run([sys.executable, "-m", "envrig.stages", stage], cwd=folder, check=True)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - started, cpu


def measure(url: str, max_steps: int) -> dict[str, tuple[int, float, float]]:
    """For each stage that plays: its calls, wall seconds and CPU seconds."""
    with tempfile.TemporaryDirectory() as name:
        folder, measured = Path(name), {}
        subprocess.run([Path(sys.executable).parent / "envrig", "init", folder], check=True)
        set_params(folder / "params.yaml", [*SETTINGS, f"llm.base_url={url}", f"env.max_steps={max_steps}"])
        for stage in ("tasks", *PAYING_STAGES):
            wall, cpu = timed(stage, folder)
            if stage in PLAYING_STAGES:
                files = str(folder / "data" / stage / "*" / "*" / "calls.parquet")
                [(calls,)] = duckdb.execute("SELECT count(*) FROM read_parquet(?)", [files]).fetchall()
                measured[stage] = calls, wall, cpu
        return measured


def main() -> None:
    serve = [sys.executable, "-m", "envrig.testing", "--port", "0", "--latency", str(LATENCY)]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as endpoint:
        try:
            url = endpoint.stdout.readline().strip()
            short, full = measure(url, 1), measure(url, STEPS)
        finally:
            endpoint.terminate()
    print("stage      calls  wall s  of ideal  CPU ms per call: all in, and per further step")
    for stage, (calls, wall, cpu) in full.items():
        few_calls, _, little_cpu = short[stage]
        share, further = calls * LATENCY / IN_FLIGHT / wall, (cpu - little_cpu) / (calls - few_calls)
        print(f"{stage:9} {calls:6} {wall:7.1f} {share:9.0%} {cpu / calls * 1000:24.2f} {further * 1000:8.2f}")


if __name__ == "__main__":
    main()
