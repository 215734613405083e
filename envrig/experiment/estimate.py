"""What a rollout and a question cost where nothing has been measured: from the real prompts, and made-up replies."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from envrig.core import Action, Environment, Session, Skill, play
from envrig.core.calls import Reply, Request, tokens_sent
from envrig.envs.checks.walks import sample_call
from envrig.experiment.setup import Setup
from envrig.experiment.stage_costs import UNKNOWN, Cost, Units
from envrig.method.cluster import MAX_CLUSTERS
from envrig.method.miner.curator import BATCH
from envrig.method.miner.llm import MAX_LESSONS
from envrig.method.objectives.base import objective_from
from envrig.method.roles import Role
from envrig.method.rows import TaskRow
from envrig.models.model import BRIDGE_ROLES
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


class Estimator:
    """Sizes prompts by playing a few training tasks, with the real prompts and with replies that pick at random."""

    def __init__(self, setup: Setup, env: Environment, tasks: Sequence[TaskRow]) -> None:
        self._setup, self._params = setup, setup.params
        self._env = env
        self._samples = [row.task_id for row in tasks if row.role == "training"][:3]

    def units(self, case: Assumptions) -> Units:
        params, role = self._params, self._setup.role
        revisions = params.designer.max_revisions * case.all_revisions
        trials = (1 + revisions) * params.designer.rollouts
        if objective_from(params.designer).searches:
            trials = params.designer.search_rollouts if case.all_revisions else min(params.designer.search_rollouts, 2)
        designing = self._question(role("designer"), case, "propose", transcripts=3)
        diagnosing = self._question(role("designer"), case, "diagnose", transcripts=2)
        own_agents = (arm for arm in params.arms.values() if arm.agent)
        return Units(
            rollout=(rollout := self._rollout(case, role("agent"), skilled=False)),
            wrapped_rollout=rollout,
            skilled=self._rollout(case, role("agent"), skilled=True),
            scoring={arm.name: self._rollout(case, role("agent", arm.name), bool(arm.bank)) for arm in own_agents},
            share_wrapped=case.share_wrapped,
            trials=trials,
            diagnosing=diagnosing * (params.baseline.rollouts + min(MAX_CLUSTERS / params.env.train_tasks, 1)),
            designing=designing,
            revising=designing * revisions,
            mining={arm: self._mining(case, role("miner", arm)) for arm in params.trained_arms},
        )

    def _mining(self, case: Assumptions, miner: Role) -> Cost:
        curating = self._question(miner, case, "curate", transcripts=2) * (MAX_LESSONS / BATCH)
        return self._question(miner, case, ("system", "lessons"), transcripts=2) + curating

    def _rollout(self, case: Assumptions, agent: Role, skilled: bool) -> Cost:
        total = Cost(0, UNKNOWN, Spent(UNKNOWN, UNKNOWN)) if agent.is_unmetered else Cost()
        if agent.is_unmetered or not (agent.model or self._setup.env_models):
            return Cost(rollouts=1) + total
        steps = max(1, round(self._params.env.max_steps * case.share_of_steps))
        retrieval = self._params.retrieval
        whole = retrieval.whole_bank_tokens // tokens_in(_TYPICAL_SKILL) if case is HIGH else 0
        skills = [_TYPICAL_SKILL] * max(retrieval.top_k, whole) * skilled
        for task_id in self._samples:
            prompts, played = self._play(agent, task_id, steps, case.agent_reply, skills)
            for key, sizes in prompts.items():
                if key != "judge":  # an episode that ended early is taken to go on as it had
                    growth, missing = (sizes[-1] - sizes[0]) / max(len(sizes) - 1, 1), steps / played - 1
                    sizes += [sizes[-1] + growth * n for n in range(1, round(len(sizes) * missing) + 1)]
                # A user's own prompts are not cut to the window.
                window = agent.model.context_tokens if agent.model and agent.kind == "llm" else math.inf
                total = sum((self._call(case, key, min(size, window), case.agent_reply) for size in sizes), total)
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
        return self._call(case, role.key, min(templates + shown, role.model.context_tokens), case.other_reply)

    def _call(self, case: Assumptions, role: str, prompt: float, completion: float) -> Cost:
        """One at a time, since a list price may rise with the length of a prompt."""
        price = self._setup.endpoints[role].price
        usd = price.of(prompt, 0, completion) if price else UNKNOWN
        return Cost(0, case.seconds_per_call, Spent(prompt + completion, usd))
