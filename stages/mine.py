"""Mine a bank of skills for each trained arm."""

from envrig.experiment import layout
from envrig.experiment.reviews import load_decisions
from envrig.experiment.stage import StageRun
from envrig.method.mine import minable, mine_skills
from envrig.method.rows import EpisodeRow, MiningRow, Round, SkillRow, TaskRow, WrapperRow
from envrig.runner.runner import Runner
from envrig.utils.errors import EnvrigError


def mine(run: StageRun) -> None:
    decisions = load_decisions(layout.reviews_path())
    required = run.params.review == "required"
    accepted = [row for at in run.rounds for row in run.read("validate", at, WrapperRow) if row.status == "accepted"]
    if required and (waiting := sum(row.wrapper_id not in decisions for row in accepted)):
        raise EnvrigError(
            f"review is required, and the run waits for a decision on {waiting} accepted wrappers. "
            "Go through them with `envrig review`, and run again."
        )

    miner = run.roles["miner"]
    refits = getattr(miner.build(), "refits", False)

    def mine_arms(runner: Runner, at: Round) -> None:
        # What came before a start bank has been judged, and must not come back by a refit.
        first = max((number for number in run.start_banks if number <= at.number), default=1) if refits else at.number
        studied = [Round(at.seed, number) for number in range(first, at.number + 1)]
        stages = [(stage, each) for each in studied for stage in ("baseline", "validate", "control")]
        episodes = [row for stage, each in stages for row in run.read(stage, each, EpisodeRow)]
        wrappers = [row for each in studied for row in run.read("validate", each, WrapperRow)]
        tasks = run.tasks(at) + [row.task for each in studied for row in run.read("control", each, TaskRow)]
        banks = []
        for arm in run.params.trained_arms:
            own = minable([row for row in episodes if row.arm in (None, arm)], wrappers, decisions, required)
            kept = [] if refits else [row.skill for row in run.bank_before(at, arm)]
            banks.append(mine_skills(runner, miner, run.params.miner, run.embed, at, arm, tasks, own, kept))
        run.write(at, SkillRow, (skill for skills, _ in banks for skill in skills))
        run.write(at, MiningRow, (spent for _, spent in banks))

    run.for_each_round(mine_arms)
    # Only into the cache, while the model is loaded: `evaluate` is then spared the seconds that loading takes.
    run.embed([task.goal for task in run.scored_tasks()])
