"""GEPA as an arm's learner. It evolves one skill on rollouts of its own, for as much as `reshaped` has spent."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.strategies.instruction_proposal import InstructionProposalSignature

from envrig.core import Layer, Skill, Task
from envrig.method.context import RoundContext
from envrig.method.curation import Flaws
from envrig.method.particulars import Particulars
from envrig.method.retrieval import bank_of
from envrig.method.rollouts import Rollout, graded_by_task
from envrig.method.rows import CallRow, EpisodeRow, MiningRow, SkillRow, WrapperRow
from envrig.method.transcripts import as_lived
from envrig.models.chat import characters_for
from envrig.params import RESHAPED
from envrig.utils.errors import PromptRejectedError
from envrig.utils.identity import digest, seed_from
from envrig.utils.sizes import clip, largest_cap

logger = logging.getLogger(__name__)

_COMPONENT = "instruction"
_TEMPLATE = InstructionProposalSignature.default_prompt_template


class _Problem(NamedTuple):
    task: Task
    wrapper_id: str | None = None
    layers: Sequence[Layer] = ()


class _DebugLog:
    def log(self, message: str) -> None:
        logger.debug("GEPA: %s", message)


class _Adapter:
    """What GEPA asks of a system: play a candidate, and say how that went."""

    propose_new_texts = None  # GEPA's own reflection does that

    def __init__(self, context: RoundContext, arm: str, seed: dict[str, str], flaws: Flaws) -> None:
        self._seed, self._flaws = seed, flaws
        self._baseline = [row for row in context.baseline(arm) if row.record.graded]
        self._context, self._arm, self._agent = context, arm, context.agent_with([], arm, context.tasks)
        self._miner = context.components.role("miner", arm)
        self._draws: Counter[tuple[str, str]] = Counter()
        self.reflections = 0
        self._fault: Exception | None = None
        self.played: list[EpisodeRow] = []

    def evaluate(self, batch: list[_Problem], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        known = [self._from_baseline(problem) if candidate == self._seed else None for problem in batch]
        jobs = [self._rollout(problem, candidate) for problem, row in zip(batch, known, strict=True) if not row]
        self.played += (fresh := self._context.runner.run(jobs))
        rows = [row or fresh.pop(0) for row in known]
        # GEPA needs a score for each. An error says nothing of the candidate, so it gets the mean so far.
        typical = fmean([row.score for row in (*self.played, *rows) if row.score is not None] or [0])
        scores = [typical if row.score is None else row.score for row in rows]
        return EvaluationBatch([row.outcome for row in rows], scores, rows if capture_traces else None)

    def _from_baseline(self, problem: _Problem) -> EpisodeRow | None:
        """The arm has paid for these rollouts of its first candidate already. Each serves once."""
        row = next((row for row in self._baseline if row.task_id == problem.task.id and not problem.layers), None)
        self._baseline = [other for other in self._baseline if other is not row]
        return row

    def _rollout(self, problem: _Problem, candidate: dict[str, str]) -> Rollout:
        """Candidates share the seeds of their first play of a task, of their second, and so on."""
        variant, task = digest(candidate), problem.task
        rollout = self._agent.rollout("mine", task, self._draws[variant, task.id])
        self._draws[variant, task.id] += 1
        rollout = replace(rollout, skills=self.skills_of(candidate), variant=variant, wrapper_id=problem.wrapper_id)
        return replace(rollout, config=self._agent.config_under(problem.layers), layers=problem.layers)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, str]]]:
        episodes = [row.record for row in eval_batch.trajectories if row.record.graded]

        def records(cap: int) -> list[dict[str, str]]:
            return [{"Task": clip(each.goal, cap), "Episode and feedback": as_lived(each, cap)} for each in episodes]

        assert self._miner.model
        policy = [{"The operator's policy": each.instructions} for each in episodes[:1] if each.instructions]
        room = characters_for(self._miner.model.context_tokens) - len(f"{candidate}{policy}{_TEMPLATE}")
        return {_COMPONENT: policy + records(largest_cap(lambda cap: str(records(cap)), room))}

    def reflect(self, prompt: Any) -> str:
        """GEPA passes over a call that fails, but an outage must stop the run. `is_done` sees to that."""
        self.reflections += 1
        job_id = digest("gepa", self._context.at, self._arm, self.reflections)
        try:
            return self._context.runner.run_here("miner", job_id, lambda: self._miner.ask(prompt)).text
        except Exception as error:
            self._fault = self._fault or (None if isinstance(error, PromptRejectedError) else error)
            raise

    def is_done(self, tokens: int, rollouts: int) -> bool:
        if self._fault:
            raise self._fault
        self._context.charge(self._arm)
        if any(row.tokens for row in self.played):
            return sum(row.tokens for row in self._context.calls if row.arm == self._arm) >= tokens
        return len(self.played) >= rollouts

    def skills_of(self, candidate: dict[str, str]) -> dict[str, Skill]:
        """Like any skill, it may not state a training task's answer, or GEPA would select for memorising."""
        skill = self._flaws.masked(Skill("Instructions", "always", candidate[_COMPONENT].strip(), "prompt"))
        return {digest(self._context.at, self._arm, skill.fingerprint): skill} if skill.content else {}


def learn_with_gepa(
    context: RoundContext, arm: str, decisions: Mapping[str, str], tests_of_reshaped: Sequence[EpisodeRow]
) -> tuple[list[SkillRow], MiningRow, Sequence[Any], list[EpisodeRow]]:
    at, seen = context.at, context.minable(arm, context.at, decisions)
    seed = {_COMPONENT: "\n".join(row.skill.content for row in context.bank_before(arm))}
    episodes = graded_by_task(seen)
    adapter = _Adapter(context, arm, seed, Flaws(Particulars(context.tasks, episodes)))
    calls = [*(row for stage in ("generate", "validate") for row in context.read(stage, CallRow)), *context.calls]
    played = [*context.read("validate", EpisodeRow), *tests_of_reshaped]
    tokens = sum(row.tokens * ((row.arm == RESHAPED) - (row.arm == arm)) for row in calls if row.record.job_id)
    rollouts = sum((row.arm == RESHAPED) - (row.arm == arm) for row in played)
    usable = {row.wrapper_id for row in seen}
    wrappers = {
        row.task_id: (row.wrapper_id, row.layers)
        for row in context.read("validate", WrapperRow)
        if row.status == "accepted" and row.wrapper_id in usable
    }
    result: Any = optimize(
        seed,
        [_Problem(task, *wrappers.get(task.id, ())) for task in context.tasks if task.id in episodes],
        adapter=adapter,  # type: ignore[arg-type]
        reflection_lm=adapter.reflect,
        stop_callbacks=lambda gepa_state: adapter.is_done(tokens, rollouts),
        logger=_DebugLog(),
        seed=seed_from(at),
    )
    adapter.is_done(tokens, rollouts)
    if not adapter.reflections:
        logger.warning("%s had too little budget to reflect even once. Raise miner.test_rollouts.", arm)
    bank = bank_of(adapter.skills_of(result.best_candidate), context.components.embed, at, arm)
    return bank, MiningRow(arm, at.seed, at.number, len(adapter.played), 0), (), adapter.played
