"""Check the wrappers, try them on fresh rollouts, and revise them."""

from envrig.experiment.stage import StageRun
from envrig.method.rows import WrapperRow
from envrig.method.validate import run_validate


def validate(run: StageRun) -> None:
    run.for_each_seed(run_validate, roles=["agent", "designer"])
    statuses = run.rows(WrapperRow).select("status").collect()["status"].to_list()
    tried = {"wrappers": len(statuses), "accepted": statuses.count("accepted")}
    run.write_metrics({"validate": tried | run.outcome_counts()})
