"""Score each arm on the same unwrapped tasks."""

from envrig.embedding import Embedder
from envrig.experiment import layout
from envrig.experiment.stage import StageRun, run_stage
from envrig.method.evaluation import evaluate_arms
from envrig.method.rows import SkillRow


def evaluate(run: StageRun) -> None:
    embed = Embedder(run.params.embedding.model)
    tasks, top_k = run.tasks(layout.SCORED_TASKS), run.params.retrieval.top_k
    with run.runner() as runner:
        for at in run.rounds:
            skills = run.read("mine", at, SkillRow)
            run.write_episodes(at, evaluate_arms(runner, run.player, embed, top_k, at, tasks, skills))


if __name__ == "__main__":
    run_stage("evaluate", evaluate)
