"""Run the preset `local`, with fewer tasks, to its report on a model of a running Ollama, and count the format faults.

Usage: python benchmarks/real_model.py MODEL [--keep DIR]
OLLAMA_HOST is the server's HOST:PORT, if that is not the usual one.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import envrig

MAX_FAULTS = 0.05
SIZES = {"env.train_tasks": 2, "env.eval_tasks": 6}
# The built-in agent gives up only after three malformed replies in a row.
EPISODES = """SELECT count(*) AS episodes, count_if(ending = 'gave_up' OR outcome = 'error')::INT AS faults,
    (SELECT count(*) FROM llm_calls WHERE role = 'agent') - sum(steps)::INT AS malformed_replies FROM episodes"""
CALLS = """SELECT role, count(*) AS calls, sum(tokens)::INT AS tokens, round(sum(seconds)) AS seconds
    FROM llm_calls GROUP BY ALL ORDER BY ALL"""
WORK = """SELECT (SELECT count_if(label <> 'no diagnosis')::INT FROM failures) AS diagnoses,
    (SELECT count(*) FROM wrappers) AS wrappers, (SELECT count(*) FROM skills) AS skills"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--keep", type=Path, help="a folder for the experiment, from which a stopped run resumes")
    arguments = parser.parse_args()
    host = os.environ.get("OLLAMA_HOST", "127.0.0.1:11434").removeprefix("http://")

    with tempfile.TemporaryDirectory() as scratch:
        folder, started = arguments.keep or Path(scratch), time.perf_counter()
        if not (folder / "params.yaml").exists():
            envrig.Experiment.create(folder, "local")
        run = envrig.Experiment(folder).run({"llm.model": arguments.model, "llm.base_url": f"http://{host}/v1"} | SIZES)
        rates = run.results.filter(metric="success").select("arm", "versus", "value", "low", "high")
        episodes, calls = run.sql(EPISODES), run.sql(CALLS)
        print(rates, calls, run.sql(WORK), episodes, f"{time.perf_counter() - started:.0f} s", sep="\n")
    if idle := {"agent", "designer", "miner"} - set(calls["role"]):
        sys.exit(f"the model did not play: {', '.join(idle)}")
    if episodes["faults"].item() >= MAX_FAULTS * episodes["episodes"].item():
        sys.exit(f"{MAX_FAULTS:.0%} of the episodes or more ended through a format fault")


if __name__ == "__main__":
    main()
