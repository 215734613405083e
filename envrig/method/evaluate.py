"""Score every arm on the same unwrapped tasks, with the same seeds."""

from collections.abc import Sequence
from dataclasses import replace

from envrig.core import Task
from envrig.method.context import RoundContext, require_some_action
from envrig.method.retrieval import random_skills_by_task
from envrig.method.rollouts import ArmAgent, require_some_graded
from envrig.method.rows import EpisodeRow
from envrig.params import Arm
from envrig.runner.runner import Runner


def run_evaluate(context: RoundContext, tasks: Sequence[Task]) -> None:
    # Without skills, a later round would play the very same episodes.
    arms = [arm for arm in context.params.arms.values() if arm.bank or context.at.number == 1]
    agents = [_agent_of(arm, context, tasks) for arm in arms]
    context.write_episodes(rows := evaluate_arms(context.runner, agents, tasks))
    context.charge(None)
    for role in {each.config.agent.key: each.config.agent for each in agents}.values():
        its_arms = {each.arm for each in agents if each.config.agent.key == role.key}
        require_some_action(context.calls, role, [row for row in rows if row.arm in its_arms])


def evaluate_arms(runner: Runner, agents: Sequence[ArmAgent], tasks: Sequence[Task]) -> list[EpisodeRow]:
    rows = runner.run([agent.rollout("evaluate", task) for agent in agents for task in tasks])
    require_some_graded(rows)
    return rows


def _agent_of(arm: Arm, context: RoundContext, tasks: Sequence[Task]) -> ArmAgent:
    bank = context.bank(arm.bank) if arm.bank else []
    if arm.retrieval == "random":
        drawn = random_skills_by_task(bank, tasks, context.params.retrieval.top_k, context.at.seed)
        return replace(context.agent_with([], arm.name, tasks), skills=drawn)
    return context.agent_with(bank, arm.name, tasks)
