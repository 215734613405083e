"""Check the wrappers, try them on fresh rollouts, and revise them."""

from envrig.experiment.stage import StageRun
from envrig.method.protocols import Link
from envrig.method.rows import Round, WrapperRow
from envrig.method.validate import validate_wrappers
from envrig.runner.runner import Runner

from .generate import proposals


def validate(run: StageRun) -> None:
    def try_out(runner: Runner, at: Round) -> None:
        tasks, revisions = run.tasks(at), run.params.designer.max_revisions
        training_ids = {(link.env, link.task.id) for link in (*map(Link, tasks), *run.links)}
        wrappers, episodes = [], []
        for arm in run.params.wrapping_arms:
            first = [row for row in run.read("generate", at, WrapperRow) if row.arm == arm]
            agent, asked = run.agent(at, arm, tasks), proposals(run, at, arm)
            judged, played = validate_wrappers(runner, agent, run.objective, revisions, asked, first, training_ids)
            run.bill(runner, at, arm)
            wrappers += judged
            episodes += played
        run.write(at, WrapperRow, wrappers)
        run.write_episodes(at, episodes)

    run.for_each_round(try_out)
    statuses = run.written(WrapperRow).select("status").collect()["status"].to_list()
    tried = {"wrappers": len(statuses), "accepted": statuses.count("accepted")}
    run.write_metrics({"validate": tried | run.outcome_counts()})
