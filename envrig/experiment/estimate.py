"""What a run will cost, before it costs anything."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envrig.core import Action, Environment, Session, Skill, play
from envrig.core.calls import Reply, Request, tokens_sent
from envrig.envs.checks.walks import sample_call
from envrig.experiment.setup import Setup
from envrig.method.cluster import MAX_CLUSTERS
from envrig.method.miner.curator import BATCH
from envrig.method.miner.llm import MAX_LESSONS
from envrig.method.objectives.base import objective_from
from envrig.method.roles import Role
from envrig.method.rows import TaskRow
from envrig.models.model import BRIDGE_ROLES
from envrig.params import RESHAPED
from envrig.runner.budget import Spent
from envrig.utils.errors import EnvrigError
from envrig.utils.sizes import tokens_in

_TYPICAL_SKILL = Skill("x" * 50, "x" * 120, "x" * 250)
_TOKENS_PER_STEP_SHOWN = 80
_SHARE_OF_SPEECH = 0.5  # of the steps in a conversation, each of which calls the user


@dataclass(frozen=True)
class Assumptions:
    """What one end of the range assumes."""

    share_of_steps: float
    share_wrapped: float
    all_revisions: bool
    agent_reply: int
    other_reply: int
    seconds_per_call: float


LOW = Assumptions(
    share_of_steps=0.25,
    share_wrapped=0.25,
    all_revisions=False,
    agent_reply=20,
    other_reply=100,
    seconds_per_call=1,
)
HIGH = Assumptions(
    share_of_steps=1,
    share_wrapped=1,
    all_revisions=True,
    agent_reply=200,
    other_reply=1000,
    seconds_per_call=10,
)


@dataclass(frozen=True)
class Cost:
    rollouts: float = 0
    calls: float = 0
    spent: Spent = field(default_factory=Spent)

    @property
    def tokens(self) -> float:
        return self.spent.tokens

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.rollouts + other.rollouts, self.calls + other.calls, self.spent + other.spent)

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.rollouts * times, self.calls * times, self.spent * times)


class Estimator:
    """Sizes prompts by playing a few training tasks, with the real prompts and with replies that pick at random."""

    def __init__(self, setup: Setup, env: Environment, tasks: Sequence[TaskRow]) -> None:
        self._setup, self._params = setup, setup.params
        self._env = env
        self._samples = [row.task_id for row in tasks if row.role == "training"][:3]
        self._rollouts = {
            (case, key, skilled): self._rollout(case, role, skilled)
            for case in (LOW, HIGH)
            for key, role in setup.roles.items()
            for skilled in (False, True)
            if role.name == "agent"
        }

    def stages(self, case: Assumptions, training: int, scored: int) -> dict[str, Cost]:
        params, role, arms = self._params, self._setup.role, self._params.arms.values()
        rollout, skilled = self._rollouts[case, "agent", False], self._rollouts[case, "agent", True]
        wrapped = training * case.share_wrapped
        revisions = params.designer.max_revisions * case.all_revisions
        designing = self._question(role("designer"), case, "propose", transcripts=3)
        diagnosing = self._question(role("designer"), case, "diagnose", transcripts=2)
        generate = designing * wrapped
        rollouts = (1 + revisions) * params.designer.rollouts
        if objective_from(params.designer).searches:
            rollouts = (
                params.designer.search_rollouts if case.all_revisions else min(2, params.designer.search_rollouts)
            )
        validate = rollout * (wrapped * rollouts) + designing * (wrapped * revisions)
        spent = generate + validate
        control = rollout * (spent.tokens / rollout.tokens if rollout.tokens else spent.rollouts)
        if rollout.tokens:  # the same tokens buy the most rollouts where those are short
            control = replace(control, rollouts=spent.tokens / self._rollouts[LOW, "agent", False].tokens)
        mining = {arm: self._mining(case, arm, training) for arm in params.trained_arms}
        for arm in arms:
            if arm.learner == "gepa":  # it gets what reshaped has spent, less its own wrappers
                mining[arm.name] = mining[RESHAPED] + control * (arm.episodes != "wrapped")

        def scoring(has_bank: bool) -> Cost:
            agents = [role("agent", arm.name).key for arm in arms if bool(arm.bank) == has_bank]
            return sum((self._rollouts[case, key, has_bank] for key in agents), Cost()) * scored

        per_seed = {
            "baseline": rollout * (training * params.baseline.rollouts),
            "cluster": diagnosing * (wrapped * params.baseline.rollouts + MAX_CLUSTERS * case.share_wrapped),
            "generate": generate * len(params.wrapping_arms),
            "validate": validate * len(params.wrapping_arms),
            "control": control * sum(arm.episodes in ("original", "generated") for arm in arms),
            "mine": sum(mining.values(), Cost()),
            "evaluate": scoring(has_bank=True),
        }
        if params.rounds > 1:
            # Each arm is then observed on its own, and skills lengthen the agent's prompts.
            later = sum(per_seed.values(), per_seed["baseline"] * (len(mining) - 1))
            longer = skilled.tokens / rollout.tokens if rollout.tokens else 1
            per_seed["rounds"] = replace(later, spent=later.spent * longer) * (params.rounds - 1)
        per_seed["evaluate"] += scoring(has_bank=False)
        return {stage: work * len(params.seeds) for stage, work in per_seed.items()}

    def _mining(self, case: Assumptions, arm: str, training: int) -> Cost:
        miner, tests = self._setup.role("miner", arm), self._params.test_rollouts(arm) * training
        studying = self._question(miner, case, ("system", "lessons"), transcripts=2) * training
        curating = self._question(miner, case, "curate", transcripts=2) * math.ceil(training * MAX_LESSONS / BATCH)
        return studying + curating + self._rollouts[case, "agent", True] * tests

    def _rollout(self, case: Assumptions, agent: Role, skilled: bool) -> Cost:
        if not (agent.model or self._setup.env_models):
            return Cost(rollouts=1)
        steps = max(1, round(self._params.env.max_steps * case.share_of_steps))
        retrieval = self._params.retrieval
        whole = retrieval.whole_bank_tokens // tokens_in(_TYPICAL_SKILL) if case is HIGH else 0
        skills = [_TYPICAL_SKILL] * max(retrieval.top_k, whole) * skilled
        total = Cost()
        for task_id in self._samples:
            prompts, played = self._play(agent, task_id, steps, case.agent_reply, skills)
            for key, sizes in prompts.items():
                if key != "judge":  # an episode that ended early is taken to go on as it had
                    growth, missing = (sizes[-1] - sizes[0]) / max(len(sizes) - 1, 1), steps / played - 1
                    sizes += [sizes[-1] + growth * n for n in range(1, round(len(sizes) * missing) + 1)]
                # A user's own prompts are not cut to the window.
                window = agent.model.context_tokens if agent.model and agent.kind == "llm" else math.inf
                total = sum(
                    (Cost(0, 1, self._spent(key, min(size, window), case.agent_reply)) for size in sizes), total
                )
        return Cost(rollouts=1) + total * (1 / len(self._samples))

    def _play(
        self, agent: Role, task_id: str, steps: int, reply_tokens: int, skills: Sequence[Skill]
    ) -> tuple[dict[str, list[float]], int]:
        """The size of each prompt by role, and how many of the steps those stand for."""
        prompts: defaultdict[str, list[float]] = defaultdict(list)
        rng, sessions = random.Random(task_id), list[Session]()

        def answer(request: Request) -> Reply:
            if not (request.check or request.reported):
                prompts[request.role].append(tokens_sent(request.body))
            if request.role in BRIDGE_ROLES or (sessions and sessions[0].has_user and rng.random() < _SHARE_OF_SPEECH):
                return Reply({"content": "so " * reply_tokens})
            listed = sessions[0].observation.actions if sessions else None
            command = rng.choice(listed or ['{"name": "unknown"}'])
            return Reply({"content": f"{'so ' * reply_tokens}<action>{command}</action>"})

        def loop(session: Session, skills: object) -> None:
            sessions.append(session)
            if agent.model:  # any other agent might spend, and is not played
                agent.play(session)
                return
            while not session.done:
                listed = session.observation.actions
                action = rng.choice(listed) if listed else sample_call(rng.choice(session.tools), rng)
                speaks = session.has_user and rng.random() < _SHARE_OF_SPEECH
                session.step(Action.say("so " * reply_tokens) if speaks else action)

        episode = play(loop, self._env, task_id, max_steps=steps, skills=skills, ask=answer)
        if episode.error and not prompts:
            raise EnvrigError(f"cannot play {task_id} to size the prompts: {episode.error}")
        # An own agent may fail on a made-up reply, before the step that the call was for.
        return prompts, min(steps, max(1, len(episode.own_steps) + bool(episode.error)))

    def _question(self, role: Role, case: Assumptions, prompt: str | tuple[str, ...], transcripts: int) -> Cost:
        """A user's designer or miner is taken to ask as much as the built-in one."""
        if role.model is None:
            return Cost()
        templates = tokens_in([text for name, text in role.model.prompts.items() if name.startswith(prompt)])
        shown = transcripts * self._params.env.max_steps * case.share_of_steps * _TOKENS_PER_STEP_SHOWN
        return Cost(0, 1, self._spent(role.key, min(templates + shown, role.model.context_tokens), case.other_reply))

    def _spent(self, role: str, prompt: float, completion: float) -> Spent:
        """For one call, since a list price may rise with the length of a prompt."""
        price = self._setup.endpoints[role].price
        return Spent(prompt + completion, price.of(prompt, 0, completion) if price else 0)
