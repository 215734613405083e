"""What a run will cost, before it costs anything."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from statistics import fmean

from envrig.core import Environment, Session, Skill, play
from envrig.core.calls import Reply, Request
from envrig.experiment.tariffs import tariffs
from envrig.method.cluster import MAX_CLUSTERS
from envrig.method.roles import Role
from envrig.method.rows import TaskRow
from envrig.params import Params
from envrig.runner.budget import Spent
from envrig.utils.errors import EnvrigError
from envrig.utils.sizes import tokens_in

_TYPICAL_SKILL = Skill("x" * 50, "x" * 120, "x" * 250)
_TOKENS_PER_STEP_SHOWN = 80


@dataclass(frozen=True)
class Case:
    """What one end of the range assumes."""

    share_of_steps: float
    share_wrapped: float
    all_revisions: bool
    agent_reply: int
    other_reply: int
    seconds_per_call: float


LOW = Case(
    share_of_steps=0.25, share_wrapped=0.25, all_revisions=False, agent_reply=20, other_reply=100, seconds_per_call=1
)
HIGH = Case(
    share_of_steps=1, share_wrapped=1, all_revisions=True, agent_reply=200, other_reply=1000, seconds_per_call=10
)


@dataclass(frozen=True)
class Work:
    rollouts: float = 0
    calls: float = 0
    spent: Spent = field(default_factory=Spent)

    @property
    def tokens(self) -> float:
        return self.spent.tokens

    def __add__(self, other: "Work") -> "Work":
        return Work(self.rollouts + other.rollouts, self.calls + other.calls, self.spent + other.spent)

    def __mul__(self, times: float) -> "Work":
        return Work(self.rollouts * times, self.calls * times, self.spent * times)


class Estimator:
    """Sizes prompts by playing a few training tasks at random, with the agent's real prompts and no model."""

    def __init__(self, params: Params, roles: Mapping[str, Role], env: Environment, tasks: Sequence[TaskRow]) -> None:
        self._params = params
        self._roles = roles
        self._tariffs = tariffs(params)
        self._env = env
        self._samples = [row.task_id for row in tasks if row.role == "training"][:3]
        skills = [_TYPICAL_SKILL] * params.retrieval.top_k
        self._rollouts = {
            (case, bool(given)): self._rollout(case, given) for case in (LOW, HIGH) for given in ([], skills)
        }

    def stages(self, case: Case, training: int, scored: int) -> dict[str, Work]:
        params, rollout = self._params, self._rollouts[case, False]
        wrapped = training * case.share_wrapped
        revisions = params.designer.max_revisions * case.all_revisions
        designing = self._question("designer", case, "propose", transcripts=3)
        diagnosing = self._question("designer", case, "diagnose", transcripts=2)
        generate = designing * wrapped
        validate = rollout * (wrapped * (1 + revisions) * params.designer.rollouts) + designing * (wrapped * revisions)
        spent = generate + validate
        control = rollout * (spent.tokens / rollout.tokens if rollout.tokens else spent.rollouts)
        if rollout.tokens:  # the same tokens buy the most rollouts where those are short
            control = replace(control, rollouts=spent.tokens / self._rollouts[LOW, False].tokens)
        trained_arms, wrapping_arms = len(params.trained_arms), len(params.wrapping_arms)
        skilled = self._rollouts[case, True]
        per_seed = {
            "baseline": rollout * (training * params.baseline.rollouts),
            "cluster": diagnosing * (wrapped * params.baseline.rollouts + MAX_CLUSTERS * case.share_wrapped),
            "generate": generate * wrapping_arms,
            "validate": validate * wrapping_arms,
            "control": control * (1 + ("generated" in params.extra_arms)),
            "mine": self._question("miner", case, "", transcripts=2) * (training * trained_arms),
            "evaluate": skilled * ((len(params.arms) - 1) * scored),
        }
        if params.rounds > 1:
            # Each arm is then observed on its own, and skills lengthen the agent's prompts.
            later = sum(per_seed.values(), per_seed["baseline"] * (trained_arms - 1))
            longer = skilled.tokens / rollout.tokens if rollout.tokens else 1
            later = Work(later.rollouts, later.calls, later.spent * longer)
            per_seed["rounds"] = later * (params.rounds - 1)
        per_seed["evaluate"] += rollout * scored
        return {stage: work * len(params.seeds) for stage, work in per_seed.items()}

    def _rollout(self, case: Case, skills: Sequence[Skill]) -> Work:
        agent, steps = self._roles["agent"], max(1, round(self._params.env.max_steps * case.share_of_steps))
        if agent.voice is None:
            return Work(rollouts=1)
        prompts = []
        for task_id in self._samples:
            sizes = self._prompt_sizes(task_id, steps, case.agent_reply, skills)
            # An episode that ended early is taken to go on growing as it had.
            growth = (sizes[-1] - sizes[0]) / max(len(sizes) - 1, 1)
            rest = accumulate([growth] * (steps - len(sizes)), initial=sizes[-1])
            prompts.append(sum(min(size, agent.voice.context_tokens) for size in [*sizes[:-1], *rest]))
        return Work(1, steps, self._spent("agent", fmean(prompts), steps * case.agent_reply))

    def _prompt_sizes(self, task_id: str, steps: int, reply_tokens: int, skills: Sequence[Skill]) -> list[float]:
        sizes: list[float] = []
        rng, agent = random.Random(task_id), self._roles["agent"].build()

        class AtRandom:
            def play(self, session: Session) -> None:
                def answer(request: Request) -> Reply:
                    sizes.extend([] if request.check else [tokens_in(request.body)])
                    command = rng.choice(session.observation.actions or ['{"name": "unknown"}'])
                    return Reply({"content": f"{'so ' * reply_tokens}<action>{command}</action>"})

                session.ask = answer
                agent.play(session)

        episode = play(AtRandom(), self._env, task_id, max_steps=steps, skills=skills)
        if not sizes:
            raise EnvrigError(f"cannot play {task_id} to size the prompts: {episode.error}")
        return sizes

    def _question(self, role: str, case: Case, prompt: str, transcripts: int) -> Work:
        voice = self._roles[role].voice
        if voice is None:
            return Work()
        templates = tokens_in([text for name, text in voice.prompts.items() if name.startswith(prompt)])
        shown = transcripts * self._params.env.max_steps * case.share_of_steps * _TOKENS_PER_STEP_SHOWN
        return Work(0, 1, self._spent(role, min(templates + shown, voice.context_tokens), case.other_reply))

    def _spent(self, role: str, prompt: float, completion: float) -> Spent:
        price = self._tariffs[role].price
        return Spent(prompt + completion, price.of(prompt, 0, completion) if price else 0)
