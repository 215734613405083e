"""Run all three roles on a small real model, served on loopback. It plays badly: this tests that the run ends well.

Usage: python benchmarks/real_model.py [--model NAME] [--keep DIR]
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent
SETTINGS = [
    *(f"{role}.kind=llm" for role in ("agent", "designer", "miner")),
    "llm.sampling={temperature: 0.7, max_tokens: 100}",
    "agent.llm.sampling.max_tokens=24",
    "llm.context_tokens=4096",
    "llm.concurrency=1",
    "llm.timeout=600",
    "llm.key_variable=NO_KEY_NEEDED",
    "env.train_tasks=1",
    "env.eval_tasks=1",
    "env.eval_splits=[valid_unseen]",
    "env.max_steps=2",
    "baseline.rollouts=2",
    "designer.rollouts=2",
    "designer.max_revisions=1",
]


def wait_for(server: subprocess.Popen[bytes], port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        if server.poll() is not None:
            break
        time.sleep(1)
    sys.exit("the model server did not start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--keep", type=Path, help="a new folder for the experiment, to read llm_calls afterwards")
    arguments = parser.parse_args()

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = [BIN / "transformers", "serve", arguments.model, "--device=cpu", "--host=127.0.0.1", f"--port={port}"]
    settings = [*SETTINGS, f"llm.model={arguments.model}", f"llm.base_url=http://127.0.0.1:{port}/v1"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(serve, **quiet) as server:
        try:
            folder = arguments.keep or Path(scratch)
            subprocess.run([BIN / "envrig", "init", folder], check=True)
            wait_for(server, port)
            options = [word for setting in settings for word in ("-S", setting)]
            sys.exit(subprocess.run([BIN / "envrig", "run", *options], cwd=folder).returncode)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
