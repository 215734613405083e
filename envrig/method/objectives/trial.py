"""One task's candidate wrappers while they are tried, and what every objective asks of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from envrig.core import Chain, Episode
from envrig.method.prechecks.effects import makes_a_difference
from envrig.method.prechecks.job import PrecheckJob, PrecheckResult, cheat_in
from envrig.method.protocols import Brief, Ruling
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import EpisodeRow, Status, WrapperRow
from envrig.runner.jobs import Plan

TrainingIds = Collection[tuple[str | None, str]]  # by the environment's name, which is None for the experiment's own


@dataclass
class Candidate:
    """One candidate. Without a row, it is the task as it is. `from_a_win` marks one that starts along a known win."""

    row: WrapperRow | None
    played: list[EpisodeRow] = field(default_factory=list)
    precheck: PrecheckResult | None = None
    ruling: Ruling | None = None
    reason: str = "not tried, since other rungs of its ladder were more promising"
    from_a_win: bool = False

    @property
    def graded(self) -> list[Episode]:
        return [each.record for each in self.played if each.record.graded]

    @property
    def wins(self) -> int:
        return sum(episode.won for episode in self.graded)

    @property
    def summary(self) -> str:
        return f"{self.wins} of {len(self.graded)} rollouts won"

    def rule(self, ruling: Ruling, reason: str) -> None:
        self.ruling, self.reason = ruling, reason

    def rule_outage(self, reason: str) -> None:
        """The next run judges it anew."""
        self.precheck = replace(self.precheck or PrecheckResult(), retry=True)
        self.rule("broken", reason)

    def final_row(self) -> WrapperRow:
        assert self.row
        refused = self.ruling == "cheating" or (self.precheck and self.precheck.ruling)
        status: Status = "accepted" if self.ruling == "accepted" else "refused" if refused else "rejected"
        evidence = {"ruling": self.ruling, "reason": self.reason, "rollouts": len(self.played), "successes": self.wins}
        evidence["retry"] = bool(self.precheck and self.precheck.retry)
        return replace(self.row, status=status if self.ruling else "untried", **evidence)  # type: ignore[arg-type]


@dataclass
class Trial:
    """`candidates` run from the easiest to the hardest. `precedents` are the cluster's trials in earlier waves."""

    agent: ArmAgent
    stage: str
    brief: Brief
    candidates: list[Candidate]
    training_ids: TrainingIds
    precedents: Sequence["Trial"] = ()
    first_bare_index: int = 0  # an earlier trial may have played the bare task too

    @property
    def is_settled(self) -> bool:
        return any(candidate.ruling == "accepted" for candidate in self.candidates)

    @property
    def has_outage(self) -> bool:
        """That is no fault of a wrapper's: the next run plays those rollouts again, and goes on from there."""
        return any(
            each and each.retry for candidate in self.candidates for each in (candidate.precheck, *candidate.played)
        )

    def run_prechecks(self, candidate: Candidate) -> Plan[bool]:
        """Whether the candidate may be rolled out. If not, it has its ruling."""
        if candidate.row and not candidate.precheck:
            links = ((layer.env, layer.task_id) for layer in candidate.row.layers if isinstance(layer, Chain))
            if stray := next((link for link in links if link not in self.training_ids), None):
                named = f"'{stray[1]}'" + (f" of '{stray[0]}'" if stray[0] else "")
                candidate.precheck = PrecheckResult("cheating", f"its Chain names {named}, which is no training task")
            else:
                config = self.agent.config_under(candidate.row.layers)
                version, limit = config.version_under(candidate.row.layers), config.max_steps
                [candidate.precheck] = yield [
                    PrecheckJob(self.brief.task, candidate.row.layers, self.brief.baseline, limit, version)
                ]
            assert candidate.precheck
            if candidate.precheck.ruling:
                candidate.rule(candidate.precheck.ruling, candidate.precheck.reason)
        return candidate.ruling is None

    def play(self, candidate: Candidate, count: int) -> Plan[bool]:
        """Vet the candidate, and add fresh rollouts. False if it has a ruling by then, and so is out of the running."""
        if not (yield from self.run_prechecks(candidate)):
            return False
        rollout = self.agent.rollout(self.stage, self.brief.task)
        if candidate.row:
            config = self.agent.config_under(candidate.row.layers)
            rollout = replace(rollout, config=config, wrapper_id=candidate.row.wrapper_id, layers=candidate.row.layers)
        first = len(candidate.played) + (0 if candidate.row else self.first_bare_index)
        fresh: list[EpisodeRow] = yield [replace(rollout, index=first + at) for at in range(count)]
        candidate.played += fresh
        for episode in (each.record for each in fresh):
            if episode.graded and candidate.precheck and (cheat := cheat_in(episode, candidate.precheck.secrets)):
                candidate.rule("cheating", cheat)
            elif episode.layer_fault and not candidate.ruling:
                candidate.rule("broken", f"a rollout ended in an error: {episode.error}")
        return candidate.ruling is None

    def accept(self, candidate: Candidate, reason: str) -> None:
        if candidate.row and not any(map(makes_a_difference, candidate.graded)):
            candidate.rule("unchanged", f"it changed nothing for this agent: {candidate.summary}")
        else:
            candidate.rule("accepted", reason)


def in_turn(trial: Trial, judge: Callable[[Trial, Candidate], Plan[None]]) -> Plan[None]:
    for candidate in trial.candidates:
        if not (trial.is_settled or trial.has_outage):
            yield from judge(trial, candidate)


def outage_in(candidate: Candidate) -> str | None:
    errors = [each.error for each in candidate.played if each.error]
    return f"{len(errors)} of {len(candidate.played)} rollouts ended in an error: {errors[0]}" if errors else None
