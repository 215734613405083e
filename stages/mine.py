"""Mine a bank of skills for each trained arm."""

from functools import partial

from envrig.experiment import layout
from envrig.experiment.reviews import load_decisions
from envrig.experiment.stage import StageRun
from envrig.method.mine import run_mine
from envrig.method.rows import WrapperRow
from envrig.utils.errors import EnvrigError


def mine(run: StageRun) -> None:
    decisions = load_decisions(layout.reviews_path())
    accepted = run.rows(WrapperRow, "validate").filter(status="accepted").collect()["wrapper_id"]
    if run.params.review == "required" and (waiting := len(set(accepted).difference(decisions))):
        raise EnvrigError(
            f"review is required, and the run waits for a decision on {waiting} accepted wrappers. "
            "Go through them with `envrig review`, and run again."
        )
    roles = run.keys_of("miner") + ["agent"] * run.params.mining_plays
    run.for_each_seed(partial(run_mine, decisions=decisions), roles=roles)
    # Only into the cache, while the model is loaded: `evaluate` is then spared the seconds that loading takes.
    run.embed([task.goal for task in run.scored_tasks()])
