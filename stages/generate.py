"""Propose a first wrapper for each task that is never won or always won."""

from envrig.experiment.stage import StageRun, run_stage
from envrig.method.proposals import Proposal, first_proposals
from envrig.method.rows import ClusterRow, EpisodeRow, FailureRow, Round, WrapperRow


def proposals(run: StageRun, at: Round) -> list[Proposal]:
    clusters, failures = run.read("cluster", at, ClusterRow), run.read("cluster", at, FailureRow)
    baseline, max_steps = run.read("baseline", at, EpisodeRow), run.params.env.max_steps
    return first_proposals(run.roles["designer"], at, run.tasks(), baseline, clusters, failures, max_steps)


def generate(run: StageRun) -> None:
    run.for_each_round(lambda runner, at: run.write(at, WrapperRow, filter(None, runner.run(proposals(run, at)))))


if __name__ == "__main__":
    run_stage("generate", generate)
