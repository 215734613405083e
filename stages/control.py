"""Spend on the original tasks what the wrappers cost: as many tokens where the agent's are known, or else rollouts."""

from envrig.core import Task
from envrig.experiment.stage import StageRun
from envrig.method.control import generated_tasks, play_control
from envrig.method.rows import CallRow, EpisodeRow, Round, TaskRow
from envrig.runner.runner import Runner


def control(run: StageRun) -> None:
    def spend(runner: Runner, at: Round) -> None:
        wrapped = [row for row in run.read("validate", at, EpisodeRow) if row.arm == "reshaped"]
        calls = [row for stage in ("generate", "validate") for row in run.read(stage, at, CallRow)]
        tokens = sum(row.tokens for row in calls if row.record.job_id and row.arm == "reshaped")
        pools: dict[str, list[Task]] = {"original": run.tasks(at)}
        if "generated" in run.params.extra_arms:
            with run.make_env() as env:
                pools["generated"] = generated_tasks(env, at, len({row.task_id for row in wrapped}))
        rows = []
        for arm, tasks in pools.items():
            agent, baseline = run.agent(at, arm, tasks), run.baseline(at, arm)
            if any(row.tokens for row in baseline):
                rows += play_control(runner, agent, tasks, baseline, tokens, lambda row: row.tokens)
            else:
                rows += play_control(runner, agent, tasks, baseline, len(wrapped))
            run.bill(runner, at, arm)
        new = pools.get("generated", [])
        run.write(at, TaskRow, (TaskRow.of(task, "generated") for task in new))
        run.write_episodes(at, rows)

    run.for_each_round(spend)
    run.write_metrics({"control": run.outcome_counts()})
