"""Whether the estimate after a pilot of six tasks holds the true cost of a hundred.

Usage: python benchmarks/estimate.py [--pilots N]
The scripted endpoint answers. Each pilot has another seed, and so other training tasks.
"""

import argparse
import tempfile

import envrig
from envrig.testing import ScriptedEndpoint

SMALL, LARGE = ({"env.train_tasks": size, "env.eval_tasks": size} for size in (6, 100))
OWN_AGENT = """
import random

def play(env, skills):
    rng, sent = random.Random(env.seed), 1400 + len(env.skills_prompt) // 4
    while not env.done:
        sent += len(env.observation.as_text()) // 4
        env.report_tokens(sent, 40)
        env.step(rng.choice(env.observation.actions))
"""
AGENTS = {"built-in": "llm", "own": "reporting:play"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pilots", type=int, default=3)
    pilots = parser.parse_args().pilots
    for name, kind in AGENTS.items():
        with tempfile.TemporaryDirectory() as folder, ScriptedEndpoint(keep_requests=False) as server:
            experiment = envrig.Experiment.create(folder, preset="custom")
            (experiment.folder / "reporting.py").write_text(OWN_AGENT)
            desk = experiment.folder / "desk.py"
            desk.write_text(desk.read_text().replace("range(120)", "range(500)"))
            roles = {"agent.kind": kind, "designer.kind": "llm", "miner.kind": "llm", "baseline.rollouts": 2}
            llm = {"llm.model": "scripted", "llm.base_url": server.url, "llm.price": {"input": 2, "output": 10}}
            ranges = []
            for seed in range(11, 11 + pilots):
                experiment.run(roles | llm | SMALL | {"seeds": [seed]})
                ranges.append(experiment.estimate(LARGE).stages.filter(stage="total")["usd"].to_list())
            true = experiment.run(LARGE).sql("SELECT sum(cost) FROM llm_calls").item()
            for low, high in ranges:
                print(
                    f"{name}: ${low:.2f} to ${high:.2f}, a factor of {high / low:.2f}; the run cost ${true:.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
