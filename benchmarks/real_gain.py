"""Whether a real model gains: no skills, the control, the wrappers and GEPA, on the support desk's held-out tickets.

Usage: python benchmarks/real_gain.py DIR --url http://127.0.0.1:8080/v1 --model smollm3 [--gepa] [-S key=value]...
The model is the agent, the miner and GEPA's reflection. A stopped run resumes from DIR.
"""

import argparse
import subprocess
import sys
from pathlib import Path

ENVRIG = str(Path(sys.executable).parent / "envrig")
SETTINGS = [
    "designer.kind=offline",  # a 3B model writes no usable wrapper
    "env.train_tasks=12",
    "env.eval_tasks=200",
    "baseline.rollouts=1",
    "designer.search_rollouts=6",
    "designer.max_revisions=1",
    "miner.test_rollouts=4",
    "llm.sampling={temperature: 0.3, max_tokens: 500}",
    "miner.llm={sampling: {temperature: 0.3, max_tokens: 800}}",
    "llm.concurrency=4",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--gepa", action="store_true", help="add GEPA's arm")
    options, others = parser.parse_known_args()
    if not (options.folder / "params.yaml").exists():
        subprocess.run([ENVRIG, "init", options.folder, "--preset", "local"], check=True)
    settings = [*SETTINGS, f"llm.base_url={options.url}", f"llm.model={options.model}"]
    settings += ["extra_arms=[gepa]"] * options.gepa
    sys.exit(
        subprocess.run([ENVRIG, "run", *(f"-S{each}" for each in settings), *others], cwd=options.folder).returncode
    )


if __name__ == "__main__":
    main()
