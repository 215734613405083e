"""Score each arm on the same unwrapped tasks."""

from envrig.core import Skill
from envrig.experiment.stage import StageRun
from envrig.method.evaluate import evaluate_arms
from envrig.method.retrieval import random_skills_by_task, skills_by_task
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import Round
from envrig.runner.runner import Runner


def evaluate(run: StageRun) -> None:
    tasks = run.scored_tasks()

    def skills_of(at: Round, arm: str) -> dict[str, dict[str, Skill]]:
        if arm == "random_recall":
            return random_skills_by_task(run.bank(at, "reshaped"), tasks, run.params.retrieval.top_k, at.seed)
        return skills_by_task(run.bank(at, arm), tasks, run.embed, run.params.retrieval)

    def score(runner: Runner, at: Round) -> None:
        # Without skills, a later round would play the very same episodes.
        arms = [arm for arm in run.params.arms if arm != "none" or at.number == 1]
        agents = [ArmAgent(run.rollout_config, at, arm, skills_of(at, arm)) for arm in arms]
        run.write_episodes(at, evaluate_arms(runner, agents, tasks))

    run.for_each_round(score)
