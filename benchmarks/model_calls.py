"""Our CPU per model step, and the throughput of each stage that plays, with 64 calls in flight at 500 ms each.

The scripted endpoint runs in a process of its own, and its CPU is not counted.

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
from envrig.experiment.params_file import set_params

IN_FLIGHT, LATENCY = 64, 0.5
SETTINGS = [
    "agent.kind=llm",
    "designer.kind=llm",
    "llm.model=scripted",
    f"llm.concurrency={IN_FLIGHT}",
    "env.train_tasks=128",
    "env.max_steps=25",
    "baseline.rollouts=2",
    "designer.rollouts=2",
    "designer.max_revisions=0",
]


def timed(stage: str, folder: Path) -> tuple[float, float]:
    """The wall and CPU seconds of a stage's whole process and its workers, start-up and output included."""
    before, started = os.times(), time.perf_counter()
    subprocess.run([sys.executable, "-m", f"envrig.stages.{stage}"], cwd=folder, check=True)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - started, cpu


def main() -> None:
    serve = [sys.executable, "-m", "envrig.testing", "--port", "0", "--latency", str(LATENCY)]
    with tempfile.TemporaryDirectory() as name, subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as endpoint:
        try:
            folder = Path(name)
            subprocess.run([Path(sys.executable).parent / "envrig", "init", folder], check=True)
            set_params(folder / "params.yaml", [*SETTINGS, f"llm.base_url={endpoint.stdout.readline().strip()}"])
            times = {stage: timed(stage, folder) for stage in ("tasks", *PAYING_STAGES)}
        finally:
            endpoint.terminate()
        print("stage      calls  wall s  of ideal  CPU ms per call")
        for stage in PLAYING_STAGES:
            files = str(folder / "data" / stage / "*" / "*" / "calls.parquet")
            [(calls,)] = duckdb.execute("SELECT count(*) FROM read_parquet(?)", [files]).fetchall()
            wall, cpu = times[stage]
            ideal = calls * LATENCY / IN_FLIGHT
            print(f"{stage:9} {calls:6} {wall:7.1f} {ideal / wall:9.0%} {cpu / calls * 1000:16.2f}")


if __name__ == "__main__":
    main()
