"""Try the wrappers on fresh rollouts, and revise them."""

from envrig.experiment.stage import StageRun, run_stage
from envrig.method.rows import WrapperRow
from envrig.method.validation import validate_wrappers

from .generate import proposals


def validate(run: StageRun) -> None:
    training_ids = {task.id for task in run.tasks()}
    with run.runner() as runner:
        for at in run.rounds:
            first = run.read("generate", at, WrapperRow)
            wrappers, episodes = validate_wrappers(
                runner, run.player, run.params.designer, proposals(run, at), first, training_ids
            )
            run.write(at, WrapperRow, wrappers)
            run.write_episodes(at, episodes)
    statuses = run.written(WrapperRow).select("status").collect()["status"].to_list()
    tried = {"wrappers": len(statuses), "accepted": statuses.count("accepted")}
    run.write_metrics({"validate": tried | run.outcome_counts()})


if __name__ == "__main__":
    run_stage("validate", validate)
