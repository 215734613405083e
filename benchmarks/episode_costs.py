"""What one episode costs the stage's own process, in CPU, memory and disk: the offline agent in generated tasks."""

import pickle
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import mean

import psutil

from envrig.experiment.setup import Setup
from envrig.method.rollouts import Rollout
from envrig.method.rows import EpisodeRow, Round
from envrig.method.steps import StepRow, step_rows
from envrig.params import Params
from envrig.runner.journal import Journal
from envrig.utils.parquet import write_rows

TASKS, ROLLOUTS = 200, 10


def play(executor: str, journal_file: Path) -> list[EpisodeRow]:
    params = {"env": {"bridge": "alfworld", "train_tasks": TASKS}, "executor": executor}
    setup = Setup(Params.checked(params, "the benchmark"))
    tasks = [row.task for row in setup.select_tasks() if row.role == "training"]
    jobs = [Rollout(setup.rollout_config(), "timed", Round(0), task, n) for task in tasks for n in range(ROLLOUTS)]
    with closing(Journal(journal_file)) as journal, setup.runner(journal, ["agent"]) as runner:
        runner.run([Rollout(setup.rollout_config(), "start-up", Round(0), task) for task in tasks[:4]])
        began = time.process_time()
        rows = runner.run(jobs)
        print(f"{executor}: {(time.process_time() - began) / len(rows) * 1000:.1f} ms of CPU")
    return rows


def main() -> None:
    resident = psutil.Process().memory_info
    with tempfile.TemporaryDirectory() as scratch:
        folder, at_start = Path(scratch), resident().rss
        rows = play("local", folder / "journal")
        after_play = resident().rss
        steps = [step for row in rows for step in step_rows(row.record)]
        write_rows(folder / "episodes.parquet", EpisodeRow, rows)
        write_rows(folder / "steps.parquet", StepRow, steps)
        sizes = {
            "in the stage's memory": after_play - at_start,
            "in memory again, for its Parquet": resident().rss - after_play,
            "sent from a worker": sum(len(pickle.dumps(row)) for row in rows),
            "in the journal": (folder / "journal").stat().st_size,
            "in Parquet": sum(file.stat().st_size for file in folder.glob("*.parquet")),
        }
        play("dask", folder / "second journal")
    print(f"{len(rows)} episodes of {mean(len(row.record.steps) for row in rows):.0f} steps")
    for name, size in sizes.items():
        print(f"{name}: {size / len(rows) / 1000:.1f} kB")


if __name__ == "__main__":
    main()
