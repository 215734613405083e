"""Two Dask workers against one, on CPU-bound rollouts: the offline agent in generated ALFWorld tasks.

The shorter a rollout, the more Dask's messages weigh, which on two cores compete with the work. Start-up is timed
apart, since a stage pays it once. Run it on an idle machine.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from envrig.core import Environment
from envrig.experiment.setup import Setup
from envrig.method.rollouts import Rollout
from envrig.method.rows import EpisodeRow, Round
from envrig.params import Params
from envrig.runner.journal import Journal

TASKS = 60
REPEATS = 3


@dataclass(frozen=True)
class LongRollout(Rollout):
    """Plays its episode several times, and so stands for an environment that is that much slower."""

    plays: int = 1

    def run(self, env: Environment) -> EpisodeRow:
        for _ in range(self.plays - 1):
            super().run(env)
        return super().run(env)


def measure(executor: str, workers: int) -> tuple[dict[str, float], list[object]]:
    """The seconds of each batch, and all episodes."""
    params = {"env": {"bridge": "alfworld", "train_tasks": TASKS}, "executor": executor, "workers": workers}
    setup = Setup(Params.checked(params, "the benchmark"))
    tasks = [row.task for row in setup.select_tasks() if row.role == "training"]
    batches: dict[str, Sequence[Rollout]] = {
        "start-up": [Rollout(setup.rollout_config(), "start-up", Round(0), task) for task in tasks[: 2 * workers]],
        "180 of 1 play": [
            Rollout(setup.rollout_config(), "short", Round(0), task, n) for task in tasks for n in range(3)
        ],
        "60 of 10 plays": [LongRollout(setup.rollout_config(), "long", Round(0), task, plays=10) for task in tasks],
        "20 of 100 plays": [
            LongRollout(setup.rollout_config(), "longest", Round(0), task, plays=100) for task in tasks[:20]
        ],
    }
    seconds, episodes = {}, []
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Journal(Path(scratch) / "journal")) as journal,
        setup.runner(journal, ["agent"]) as runner,
    ):
        for name, jobs in batches.items():
            began = time.perf_counter()
            rows = runner.run(jobs)
            seconds[name] = time.perf_counter() - began
            episodes += [replace(row.record, seconds=0) for row in rows if name != "start-up"]
    return seconds, episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executor", choices=["dask", "local"], default="dask")
    executor = parser.parse_args().executor
    pairs = []
    for _ in range(REPEATS):
        (one, episodes_of_one), (two, episodes_of_two) = measure(executor, 1), measure(executor, 2)
        if episodes_of_one != episodes_of_two:
            raise SystemExit("two workers gave other episodes than one")
        pairs.append((one, two))
    for name in one:
        alone = median(one[name] for one, _ in pairs)
        speed_ups = ", ".join(f"{ratio:.2f}" for ratio in sorted(one[name] / two[name] for one, two in pairs))
        print(f"{name}: one worker takes {alone:.1f} s, and two are {speed_ups} times as fast")


if __name__ == "__main__":
    main()
