"""Whether a real language model learns, and with how many rollouts: SmolLM2-135M on examples/post_office.

Usage: python benchmarks/grpo_model.py DIR [flags of envrig train]. A stopped run resumes from DIR.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE = Path(__file__).parents[1] / "examples" / "post_office"
SETTINGS = ["env.bridge=post_office:PostOffice", "env.max_steps=6", "env.train_tasks=2", "seeds=[0,1,2]"]
SETTINGS += ["env.eval_tasks=12", "llm.sampling={temperature: 0.7}"]
SIZES = ["--steps=64", "--batch=2", "--group=6", "--score-every=4", "--temperature=2", "--learning-rate=2.5e-4"]
RISE = 0.3


def main(folder: Path, flags: list[str]) -> None:
    envrig = [sys.executable, "-m", "envrig"]
    if not (folder / "params.yaml").exists():
        subprocess.run([*envrig, "init", folder], check=True)
        shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    settings = [f"-S{each}" for each in SETTINGS]
    subprocess.run([*envrig, "train", f"--model={MODEL}", *SIZES, *settings, *flags], cwd=folder, check=True)
    curves, needed = pl.read_csv(folder / "training" / "curves.csv"), {}
    for arm in ("original", "reshaped"):
        curve = curves.filter(arm=arm)
        needed[arm] = curve.filter(pl.col("success") >= curve["success"][0] + RISE)["rollouts"].min()
        when = f"after {needed[arm]:,.0f}" if needed[arm] else f"not within {curve['rollouts'].max():,.0f}"
        print(f"{arm} gains {RISE * 100:.0f} points: {when} rollouts")
    sys.exit(None if needed["reshaped"] else "the model learnt too little from the wrapped tasks")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
