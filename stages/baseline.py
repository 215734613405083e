"""Roll out each training task as it is."""

from envrig.experiment.stage import StageRun, run_stage
from envrig.method.baseline import play_baseline


def baseline(run: StageRun) -> None:
    with run.runner() as runner:
        for at in run.rounds:
            run.write_episodes(at, play_baseline(runner, run.player, at, run.tasks(), run.params.baseline.rollouts))
    run.write_metrics({"baseline": run.outcome_counts()})


if __name__ == "__main__":
    run_stage("baseline", baseline)
