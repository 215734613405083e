"""Roll out each training task as it is."""

import sys

from envrig.experiment.stage import StageRun, run_stage
from envrig.method.baseline import play_baseline, tasks_without_variety
from envrig.method.rows import Round
from envrig.running.runner import Runner


def baseline(run: StageRun) -> None:
    def roll_out(runner: Runner, at: Round) -> None:
        rows = play_baseline(runner, run.player, at, run.tasks(), run.params.baseline.rollouts)
        run.write_episodes(at, rows)
        if "agent" in run.models and (alike := tasks_without_variety(rows)):
            print(
                f"envrig: warning: all rollouts were identical on {len(alike)} of {len(run.tasks())} tasks, so the "
                "server may not be sampling. Check llm.sampling.temperature, and that the server obeys it.",
                file=sys.stderr,
            )

    run.for_each_round(roll_out)
    run.write_metrics({"baseline": run.outcome_counts()})


if __name__ == "__main__":
    run_stage("baseline", baseline)
