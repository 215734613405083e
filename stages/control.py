"""Spend on the original tasks as many rollouts as validation did."""

from envrig.experiment.stage import StageRun, run_stage
from envrig.method.control import play_control
from envrig.method.rows import EpisodeRow, WrapperRow


def control(run: StageRun) -> None:
    with run.runner() as runner:
        for at in run.rounds:
            spent = sum(wrapper.rollouts for wrapper in run.read("validate", at, WrapperRow))
            baseline = run.read("baseline", at, EpisodeRow)
            run.write_episodes(at, play_control(runner, run.player, at, run.tasks(), baseline, spent))
    run.write_metrics({"control": run.outcome_counts()})


if __name__ == "__main__":
    run_stage("control", control)
