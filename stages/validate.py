"""Check the wrappers, try them on fresh rollouts, and revise them."""

from functools import partial

from envrig.experiment import layout
from envrig.experiment.reviews import load_decisions
from envrig.experiment.stage import StageRun
from envrig.method.rows import WrapperRow
from envrig.method.validate import run_validate


def validate(run: StageRun) -> None:
    decisions = load_decisions(layout.reviews_path()) if run.number > 1 else {}
    run.for_each_seed(partial(run_validate, decisions=decisions), roles=["agent", "designer"])
    statuses = run.rows(WrapperRow).select("status").collect()["status"].to_list()
    tried = {"wrappers": len(statuses), "accepted": statuses.count("accepted")}
    run.write_metrics({"validate": tried | run.outcome_counts()})
