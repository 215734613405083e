"""Roll out each training task as it is."""

import sys

from envrig.experiment.stage import StageRun
from envrig.method.baseline import play_baseline, tasks_without_variety
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import Round
from envrig.runner.runner import Runner


def baseline(run: StageRun) -> None:
    def roll_out(runner: Runner, at: Round) -> None:
        tasks, rows = run.tasks(at), []
        later = [run.agent(at, arm, tasks) for arm in run.params.trained_arms if at.number > 1]
        for agent in later or [ArmAgent(run.rollout_config, at)]:
            rows += play_baseline(runner, agent, tasks, run.params.baseline.rollouts)
            run.bill(runner, at, agent.arm)
        run.write_episodes(at, rows)
        if "agent" in run.models and not later and (alike := tasks_without_variety(rows)):
            print(
                f"envrig: warning: all rollouts were identical on {len(alike)} of {len(tasks)} tasks, so the "
                "server may not be sampling. Check llm.sampling.temperature, and that the server obeys it.",
                file=sys.stderr,
            )

    run.for_each_round(roll_out)
    run.write_metrics({"baseline": run.outcome_counts()})
