"""All that is tried on one task: the designer's wrappers, its revisions of them, and those that code makes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from envrig.core import Episode, Wrapper
from envrig.method.generate import ProposeJob
from envrig.method.objectives.trial import Candidate, TrainingIds, Trial
from envrig.method.protocols import Attempt
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import Origin, WrapperRow
from envrig.runner.jobs import Plan
from envrig.utils.identity import digest


@dataclass
class TaskTrials:
    """`ladder` is what the designer proposed first, and `precedents` are the cluster's trials in earlier waves."""

    agent: ArmAgent
    proposal: ProposeJob
    ladder: Sequence[WrapperRow]
    max_revisions: int
    training_ids: TrainingIds
    precedents: Sequence[Trial] = ()
    trials: list[Trial] = field(default_factory=list)

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for trial in self.trials for candidate in trial.candidates]

    @property
    def episodes(self) -> list[Episode]:
        """The graded ones, less those of a wrapper that cheated."""
        return [episode for each in self.candidates if each.ruling != "cheating" for episode in each.graded]

    @property
    def has_outage(self) -> bool:
        return any(trial.has_outage for trial in self.trials)

    def next_designed(self) -> Plan[Trial | None]:
        """The designer's first proposal, and then each revision, until it has none left."""
        designed = [each for each in self.candidates if each.row and each.row.origin == "designer"]
        if designed and self.ladder:
            brief = self.proposal.brief
            if brief.revision >= self.max_revisions:
                return None
            revised = replace(brief, revision=brief.revision + 1, attempts=list(self._attempts()))
            self.proposal = replace(self.proposal, brief=revised)
            [self.ladder] = yield [self.proposal]
        return self._add(list(map(Candidate, self.ladder))) if self.ladder else None

    def of_own(self, wrapper: Wrapper, origin: Origin) -> Trial:
        """A trial of a wrapper that the designer did not write for this task. Without layers, it is the bare task."""
        number = len(self.trials)
        wrapper_id = digest(self.proposal.id, origin, number, wrapper.layers)
        row = replace(self.proposal.row_for(wrapper), wrapper_id=wrapper_id, origin=origin)
        return self._add([Candidate(row if wrapper.layers else None)])

    def unused(self) -> list[WrapperRow]:
        """The first proposal, if the task was settled before its turn."""
        is_tried = any(each.row and each.row.origin == "designer" for each in self.candidates)
        return [] if is_tried else [replace(row, reason="not tried, since it was not needed") for row in self.ladder]

    def _add(self, candidates: list[Candidate]) -> Trial:
        for candidate in candidates:
            candidate.row = candidate.row and replace(candidate.row, attempt=len(self.trials))
        brief, bare = self.proposal.brief, sum(len(each.played) for each in self.candidates if not each.row)
        self.trials.append(Trial(self.agent, "validate", brief, candidates, self.training_ids, self.precedents, bare))
        return self.trials[-1]

    def _attempts(self) -> Iterator[Attempt]:
        for each in self.candidates:
            if each.row and each.ruling and each.row.origin == "designer":
                yield Attempt(each.row.wrapper, [row.record for row in each.played], each.ruling, each.reason)
