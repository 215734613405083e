"""Train SmolLM2-135M for a few steps with `envrig train --model`, and see that it had something to learn from.

The environment is a corridor, whose short texts suit a CPU. Its wrappers start the agent a step from the goal.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

import envrig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Corridor(envrig.Environment):
    def tasks(self) -> list[envrig.Task]:
        return [envrig.Task(str(n), f"Walk to room {n}.", "train" if n < 6 else "test") for n in (4, 5, 6)]

    def tools(self) -> list[envrig.Tool]:
        return [envrig.TEXT_TOOL]

    def reset(self, task_id: str, seed: int = 0) -> envrig.Observation:
        self.goal, self.room = int(task_id), 0
        return self.step(envrig.Action.do("wait"))

    def step(self, action: envrig.Action) -> envrig.Observation:
        self.room += {"forward": 1, "back": -1}.get(str(action), 0)
        return envrig.Observation(f"Room {self.room}.", ["back", "forward", "wait"], done=self.room == self.goal)

    def verdict(self) -> envrig.Verdict:
        return envrig.Verdict.of(self.room == self.goal)


def main() -> None:
    from transformers import AutoModelForCausalLM  # here, since each worker imports this file for its bridge

    with tempfile.TemporaryDirectory() as scratch:
        folder, command = Path(scratch), [sys.executable, "-m", "envrig"]
        subprocess.run([*command, "init", folder], check=True)
        shutil.copy(__file__, folder / "corridor.py")
        for goal in (4, 5):
            start = envrig.Stage(actions=[envrig.Action.do("forward")] * (goal - 1))
            envrig.Wrapper(task_id=str(goal), layers=[start]).save(folder / f"{goal}.json")
        sizes = [
            "-Sseeds=[0]",
            "--steps=3",
            "--batch=1",
            "--group=6",
            "-Senv.bridge=corridor:Corridor",
            "-Senv.max_steps=2",
        ]
        subprocess.run([*command, "train", "4.json", "5.json", f"--model={MODEL}", *sizes], cwd=folder, check=True)
        steps = pl.read_csv(folder / "training" / "steps.csv")
        before = AutoModelForCausalLM.from_pretrained(MODEL).float().state_dict()
        learnt = {}
        for arm in ("original", "reshaped"):
            after = AutoModelForCausalLM.from_pretrained(folder / "training" / f"{arm}-seed-0").state_dict()
            changed = sum(not before[name].equal(after[name]) for name in before)
            mixed = steps.filter(arm=arm)["mixed_groups"].sum()
            print(f"{arm}: rewards differed in {mixed} groups, and {changed} of {len(before)} tensors changed")
            learnt[arm] = mixed and changed
    sys.exit(None if learnt["reshaped"] else "the model learnt nothing from the wrapped tasks")


if __name__ == "__main__":
    main()
