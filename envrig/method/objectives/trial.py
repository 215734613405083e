"""One task's candidate wrappers while they are tried, and what every objective asks of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from envrig.core import Chain, Episode
from envrig.method.prechecks.effects import makes_a_difference
from envrig.method.prechecks.job import PrecheckJob, PrecheckResult, cheat_in
from envrig.method.protocols import Brief, Direction, Ruling
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import EpisodeRow, Status, WrapperRow
from envrig.runner.jobs import Plan

TrainingIds = Collection[tuple[str | None, str]]  # by the environment's name, which is None for the experiment's own


@dataclass
class Candidate:
    """One candidate. Without a row, it is the task as it is."""

    row: WrapperRow | None
    played: list[EpisodeRow] = field(default_factory=list)
    precheck: PrecheckResult | None = None
    ruling: Ruling | None = None
    reason: str = "not tried, since other rungs of its ladder were more promising"

    @property
    def graded(self) -> list[Episode]:
        return [each.record for each in self.played if each.record.graded]

    @property
    def wins(self) -> int:
        return sum(episode.won for episode in self.graded)

    @property
    def tally(self) -> str:
        return f"{self.wins} of {len(self.graded)} rollouts won"

    def rule(self, ruling: Ruling, reason: str) -> None:
        self.ruling, self.reason = ruling, reason

    def final_row(self) -> WrapperRow:
        assert self.row
        refused = self.ruling == "cheating" or (self.precheck and self.precheck.ruling)
        status: Status = "accepted" if self.ruling == "accepted" else "refused" if refused else "rejected"
        evidence = {"ruling": self.ruling, "reason": self.reason, "rollouts": len(self.played), "successes": self.wins}
        evidence["retry"] = bool(self.precheck and self.precheck.retry)
        return replace(self.row, status=status if self.ruling else "untried", **evidence)  # type: ignore[arg-type]


@dataclass
class Trial:
    """`rungs` run from the easiest to the hardest. `precedents` are the cluster's trials in earlier waves."""

    agent: ArmAgent
    stage: str
    brief: Brief
    candidates: list[Candidate]
    training_ids: TrainingIds
    precedents: Sequence["Trial"] = ()

    @property
    def is_settled(self) -> bool:
        return any(rung.ruling == "accepted" for rung in self.candidates)

    @property
    def has_outage(self) -> bool:
        """That is no fault of a wrapper's: the next run plays those rollouts again, and goes on from there."""
        return any(each and each.retry for rung in self.candidates for each in (rung.precheck, *rung.played))

    def run_prechecks(self, rung: Candidate) -> Plan[bool]:
        """Whether the rung may be rolled out. If not, it has its ruling."""
        if rung.row and not rung.precheck:
            links = ((layer.env, layer.task_id) for layer in rung.row.layers if isinstance(layer, Chain))
            if stray := next((link for link in links if link not in self.training_ids), None):
                named = f"'{stray[1]}'" + (f" of '{stray[0]}'" if stray[0] else "")
                rung.precheck = PrecheckResult("cheating", f"its Chain names {named}, which is no training task")
            else:
                rollout_config = self.agent.config_under(rung.row.layers)
                version, limit = rollout_config.version_under(rung.row.layers), rollout_config.max_steps
                [rung.precheck] = yield [
                    PrecheckJob(self.brief.task, rung.row.layers, self.brief.baseline, limit, version)
                ]
            assert rung.precheck
            if rung.precheck.ruling:
                rung.rule(rung.precheck.ruling, rung.precheck.reason)
        return rung.ruling is None

    def play(self, rung: Candidate, count: int) -> Plan[bool]:
        """Vet the rung, and add fresh rollouts. False if it has a ruling by then, and so is out of the running."""
        if not (yield from self.run_prechecks(rung)):
            return False
        rollout = self.agent.rollout(self.stage, self.brief.task)
        if rung.row:
            rollout_config = self.agent.config_under(rung.row.layers)
            rollout = replace(
                rollout, rollout_config=rollout_config, wrapper_id=rung.row.wrapper_id, layers=rung.row.layers
            )
        fresh: list[EpisodeRow] = yield [replace(rollout, index=len(rung.played) + at) for at in range(count)]
        rung.played += fresh
        for episode in (each.record for each in fresh):
            if episode.graded and rung.precheck and (cheat := cheat_in(episode, rung.precheck.secrets)):
                rung.rule("cheating", cheat)
            elif episode.layer_fault and not rung.ruling:
                rung.rule("broken", f"a rollout ended in an error: {episode.error}")
        return rung.ruling is None

    def accept(self, rung: Candidate, reason: str) -> None:
        if rung.row and not any(map(makes_a_difference, rung.graded)):
            rung.rule("unchanged", f"it changed nothing for this agent: {rung.tally}")
        else:
            rung.rule("accepted", reason)


class Objective(ABC):
    """Says which tasks need a wrapper, and rules on the candidates."""

    wants_ladders = False
    behaviour = ""

    @abstractmethod
    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        """What a task with these graded rollouts needs, if anything."""

    @abstractmethod
    def aim(self) -> str:
        """What a wrapper has to achieve, in words for a designer."""

    @abstractmethod
    def judge(self, trial: Trial) -> Plan[None]:
        """Play what it takes, and leave a ruling on each rung that was played."""


def in_turn(trial: Trial, judge: Callable[[Trial, Candidate], Plan[None]]) -> Plan[None]:
    for rung in trial.candidates:
        if not (trial.is_settled or trial.has_outage):
            yield from judge(trial, rung)


def outage_in(rung: Candidate) -> str | None:
    errors = [each.error for each in rung.played if each.error]
    return f"{len(errors)} of {len(rung.played)} rollouts ended in an error: {errors[0]}" if errors else None
