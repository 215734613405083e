"""Brief the designer on each task that the objective wants changed, and collect its wrappers."""

import inspect
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import ClassVar

from pydantic import TypeAdapter

from envrig.core import Contract, Environment, Task, WrappedEnvironment, Wrapper
from envrig.method.context import RoundContext
from envrig.method.designer.job import DesignerJob
from envrig.method.objectives.base import Objective, objective_from
from envrig.method.protocols import ADVICE, CONTRACT, Brief, Cluster, Link
from envrig.method.roles import Role
from envrig.method.rollouts import graded_by_task
from envrig.method.rows import ClusterRow, EpisodeRow, FailureRow, Round, WrapperRow
from envrig.params import RESHAPED
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest
from envrig.utils.masking import masked

logger = logging.getLogger(__name__)

MAX_CANDIDATES = 12
_CHAINABLE = 5


@dataclass(frozen=True)
class LeadRow:
    """A training task whose own episodes show a flaw of the imported logs, and the Contract against that flaw."""

    FILE: ClassVar = "leads"

    task_id: str
    cluster_id: str
    advice: str
    contract: Contract | None

    def with_imported_first(self, imported: Cluster, own: Cluster | None) -> Cluster:
        """The imported cluster, followed by what is known of the task's own failures."""
        contracts = [self.contract.model_dump_json()] if self.contract else []
        first = replace(imported.diagnoses[0], findings={ADVICE: [self.advice], CONTRACT: contracts})
        return Cluster(imported.name, [first, *(own.diagnoses if own else ())])


@dataclass(frozen=True)
class ProposeJob(DesignerJob[list[WrapperRow]]):
    """A request for a wrapper or a ladder of them: the first for its task, or a revision."""

    LABEL = "proposals"
    RESULT = TypeAdapter(list[WrapperRow])
    TRIES = 3

    round: Round
    cluster_id: str | None
    brief: Brief
    arm: str = RESHAPED

    @property
    def id(self) -> str:
        place = self.round if self.arm == RESHAPED else (self.round, self.arm)
        return digest("proposal", place, self.brief.task.id, self.brief.revision)

    def run(self, env: Environment) -> list[WrapperRow]:
        env.reset(self.brief.task.id)
        tools, state = masked((env.tools(), env.state()))
        brief = replace(self.brief, tools=tools, state=state, state_meaning=_meaning_of_state(env))
        proposed = self.designer.build().propose(brief, self.designer.ask)
        ladder = proposed if isinstance(proposed, list | tuple) else [] if proposed is None else [proposed]
        if not all(isinstance(each, Wrapper) for each in ladder):
            raise EnvrigError(f"propose() must return a Wrapper, a list of them or None, not {proposed!r:.80}")
        return [self.row_for(wrapper, rung) for rung, wrapper in enumerate(ladder[:MAX_CANDIDATES])]

    def row_for(self, wrapper: Wrapper, rung: int = 0) -> WrapperRow:
        return WrapperRow(
            task_id=self.brief.task.id,
            attempt=self.brief.revision,
            rung=rung,
            wrapper_id=digest(self.id, rung, wrapper.layers),
            seed=self.round.seed,
            round=self.round.number,
            arm=self.arm,
            cluster_id=self.cluster_id,
            direction=self.brief.direction,
            weakness=wrapper.weakness,
            expected=wrapper.expected,
            layers=wrapper.layers,
            measure=wrapper.measure,
        )

    def crashed(self, reason: str) -> list[WrapperRow]:
        raise EnvrigError(
            f"the proposal for {self.brief.task.id} broke {self.TRIES} times. "
            f"Finished work is kept; fix the cause and run again. The last time: {reason}"
        )


def _meaning_of_state(env: Environment) -> str:
    bridge = env.unwrapped if isinstance(env, WrappedEnvironment) else env
    return inspect.cleandoc(bridge.state.__doc__ or "") if type(bridge).state is not Environment.state else ""


def run_generate(context: RoundContext) -> None:
    ladders = []
    for arm in context.params.wrapping_arms:
        ladders += context.runner.run(proposals_of(context, arm))
        context.charge(arm)
    if (behaviour := objective_from(context.params.designer).behaviour) and not any(ladders):
        logger.warning(
            "no wrapper was proposed against '%s'. The offline designer reads only 'VERB without VERB', 'repeats', "
            "or one VERB, in the environment's own verbs.",
            behaviour,
        )
    context.write(WrapperRow, chain.from_iterable(ladders))


def proposals_of(context: RoundContext, arm: str) -> list[ProposeJob]:
    params, diagnosed = context.params, context.params.arms[arm].diagnosed
    return first_proposals(
        context.components.role("designer"),
        objective_from(params.designer),
        context.at,
        context.tasks,
        context.baseline(arm),
        context.read("cluster", ClusterRow) if diagnosed else [],
        context.read("cluster", FailureRow) if diagnosed else [],
        params.env.max_steps,
        context.components.links,
        context.read("cluster", LeadRow) if diagnosed else [],
        arm,
    )


def first_proposals(
    designer: Role,
    objective: Objective,
    at: Round,
    tasks: Sequence[Task],
    baseline: Sequence[EpisodeRow],
    clusters: Sequence[ClusterRow],
    failures: Sequence[FailureRow],
    max_steps: int,
    elsewhere: Sequence[Link] = (),
    leads: Sequence[LeadRow] = (),
    arm: str = RESHAPED,
) -> list[ProposeJob]:
    """`elsewhere` are the training tasks of other environments."""
    played = graded_by_task(baseline)
    described = {
        cluster.cluster_id: Cluster(cluster.name, [f.diagnosis for f in failures if f.cluster_id == cluster.cluster_id])
        for cluster in clusters
    }
    votes: dict[str, Counter[str]] = {}
    own = {row.episode_id for row in baseline}
    for failure in failures:
        if failure.episode_id in own and failure.fault == "agent":
            votes.setdefault(failure.task_id, Counter())[failure.cluster_id] += 1
    lead_of = {lead.task_id: lead for lead in leads}
    proposals = []
    for task in tasks:
        if not (played[task.id] and (direction := objective.direction(played[task.id]))):
            continue
        cluster_id = votes[task.id].most_common(1)[0][0] if task.id in votes else None
        cluster = described[cluster_id] if cluster_id else None
        ranks = {each.episode_id: each.rank for each in failures if each.cluster_id == cluster_id}
        typical = min((each for each in played[task.id] if each.id in ranks), key=lambda e: ranks[e.id], default=None)
        if lead := lead_of.get(task.id):
            cluster_id, cluster = lead.cluster_id, lead.with_imported_first(described[lead.cluster_id], cluster)
        others = _most_alike_first(task, tasks)
        won = [Link(other) for other in others if any(each.won for each in played[other.id])]
        foreign = sorted(elsewhere, key=lambda link: digest(task.id, link))
        wanted = direction != "harder"
        brief = Brief(
            task,
            direction,
            played[task.id],
            cluster,
            aim=objective.aim(),
            weakness=objective.behaviour,
            wants_ladder=objective.wants_ladders,
            contrast=next((each for other in others for each in played[other.id] if each.won == wanted), None),
            chainable=[*won[:_CHAINABLE], *foreign[:_CHAINABLE]],
            max_steps=max_steps,
            failure=typical,
        )
        proposals.append(ProposeJob(designer, at, cluster_id, brief, arm))
    return proposals


def _most_alike_first(task: Task, tasks: Sequence[Task]) -> list[Task]:
    words = set(task.goal.split())
    others = (other for other in tasks if other.id != task.id)
    return sorted(others, key=lambda other: len(words.symmetric_difference(other.goal.split())))
