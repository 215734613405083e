"""Try every flaw on the logs, and pick the few that account for the losses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Literal

import numpy as np

from envrig.logs.diagnosis.courses import Resorts, RunsOn, StopsEarly
from envrig.logs.diagnosis.departures import Departs
from envrig.logs.diagnosis.evidence import Comparison, Mask
from envrig.logs.diagnosis.faults import CarriesOn, Fails, Invents, Repeats, Retries
from envrig.logs.diagnosis.flaw import Customs, Flaw
from envrig.logs.diagnosis.omissions import Neglects, Unchecked, Unprepared
from envrig.logs.diagnosis.traces import Trace

KINDS: tuple[type[Flaw], ...] = (
    *(Retries, Repeats, CarriesOn, Invents, Fails),
    *(Unprepared, Unchecked, Neglects),
    *(StopsEarly, RunsOn, Resorts, Departs),
)
MAX_FLAWS = 8
MAX_CITED = 5
FALSE_ALARMS = 0.05  # the chance of any strong finding in logs that have none
_MIN_RATIO = 1.5
_MIN_SHARE = {"strong": 0.01, "weak": 0.05}  # of all losses
_SCREENED_ON = 200

Evidence = Literal["strong", "weak", "none"]


@dataclass(frozen=True)
class Member:
    episode_id: str
    task_id: str
    label: str
    description: str
    cited: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    """A cluster of losses. The shares count every episode with the flaw, in this cluster or not."""

    name: str
    description: str
    members: list[Member]
    flaw: Flaw | None = None
    evidence: Evidence = "none"
    share_of_losses: float | None = None
    share_of_wins: float | None = None


class Search:
    def __init__(self, traces: Sequence[Trace]) -> None:
        self.traces = sorted(traces, key=lambda trace: trace.id)
        self.comparison = Comparison(self.traces)
        self._everyone = np.ones(len(traces), dtype=np.bool_)
        self._lost = self.comparison.lost
        customs = Customs.of(self.traces)
        tried = [flaw for kind in KINDS for flaw in kind.candidates(customs)]
        self._bar = -NormalDist().inv_cdf(FALSE_ALARMS / len(tried))
        self._occasions = {
            occasion: np.array([flaw.can_show_in(trace) for trace in self.traces])
            for occasion, flaw in {flaw.occasion: flaw for flaw in tried}.items()
        }
        self.shown = {flaw: self._where(flaw) for flaw in tried if not self._is_usual(flaw)}

    def findings(self) -> list[Finding]:
        """Every loss is in one. Strong ones come first, the larger first, and last the losses without a pattern."""
        left = self._everyone.copy()
        # Running on is how many losses end, whatever their cause, so it gets only what nothing else accounts for.
        causes, endings = ([f for f in self.shown if isinstance(f, RunsOn) == last] for last in (False, True))
        found: list[Finding] = []
        for flaws, most in ((causes, MAX_FLAWS - 1), (endings, MAX_FLAWS)):
            found += self._pick(flaws, left, "strong", most - len(found))
            found += self._pick(flaws, left, "weak", most - len(found))
        found.sort(key=lambda each: (each.evidence == "weak", -len(each.members)))
        if rest := self._losses(left):
            name, about = "no pattern found", "Nothing in the order or the results of their calls sets these apart."
            found.append(Finding(name, about, [Member(trace.id, trace.task_id, name, about) for trace in rest]))
        return found

    def evidence_for(self, flaw: Flaw) -> Evidence:
        if self._strong(flaw, self._everyone):
            return "strong"
        return "weak" if self._weak(flaw, self._everyone) else "none"

    def with_evidence(self, finding: Finding, flaw: Flaw) -> Finding:
        """A cluster that was found in another way, with the figures of a flaw that fits it."""
        about = f"{finding.description.rstrip('.')}. Counted as: {flaw.words.name}."
        return self._measured(replace(finding, description=about), flaw, self.evidence_for(flaw))

    def _pick(self, flaws: Sequence[Flaw], left: Mask, evidence: Evidence, most: int) -> Iterator[Finding]:
        """Each pick takes its episodes out of `left`, so that the next cannot restate it."""
        merit = self._strong if evidence == "strong" else self._weak
        least = max(2, _MIN_SHARE[evidence] * self._lost.sum())
        for _ in range(most):
            large = (flaw for flaw in flaws if (self.shown[flaw] & left & self._lost).sum() >= least)
            merits = {flaw: flaw.WEIGHT * merit(flaw, left) for flaw in large}
            if not any(merits.values()):
                return
            flaw = max(merits, key=merits.__getitem__)
            yield self._finding(flaw, self._losses(self.shown[flaw] & left), evidence)
            left &= ~self.shown[flaw]

    def _strong(self, flaw: Flaw, left: Mask) -> float:
        shows, among = self.shown[flaw], self._occasions[flaw.occasion] & left
        if not (self._stands_out(shows, among) and self._stands_out(shows, self._everyone)):
            return 0
        return z if (z := self.comparison.z(shows, among)) >= self._bar else 0

    def _weak(self, flaw: Flaw, left: Mask) -> float:
        shows, among = self.shown[flaw], self._occasions[flaw.occasion] & left
        if flaw.NATURE == "sign" or not all(self._stands_out(shows, each) for each in (among, left, self._everyone)):
            return 0
        if flaw.NATURE == "omission":
            in_losses, in_wins = self.comparison.shares(shows, self._occasions[flaw.occasion])
            if self._lost.all():
                departs = in_losses <= 0.2  # from what the other losses do
            else:
                departs = (in_wins or 0) <= 0.1 and self.comparison.z(shows, among) >= NormalDist().inv_cdf(0.95)
            if not departs:
                return 0
        in_losses, in_wins = self.comparison.shares(shows, left)
        return in_losses - (in_wins or 0)

    def _stands_out(self, shows: Mask, among: Mask) -> bool:
        in_losses, in_wins = self.comparison.shares(shows, among)
        return in_losses > 0 and in_losses >= _MIN_RATIO * (in_wins or 0)

    def _is_usual(self, flaw: Flaw) -> bool:
        """What most wins do too is no flaw. Most candidates end here, at little cost."""
        wins = np.flatnonzero(self._occasions[flaw.occasion] & ~self._lost)
        sample = wins[:: len(wins) // _SCREENED_ON + 1]
        return 2 * sum(flaw.steps_in(self.traces[at]) is not None for at in sample) > len(sample)

    def _where(self, flaw: Flaw) -> Mask:
        shows = self._occasions[flaw.occasion].copy()
        shows[shows] = [flaw.steps_in(self.traces[at]) is not None for at in np.flatnonzero(shows).tolist()]
        return shows

    def _losses(self, mask: Mask) -> list[Trace]:
        return [self.traces[at] for at in np.flatnonzero(mask & self._lost)]

    def _finding(self, flaw: Flaw, losses: Sequence[Trace], evidence: Evidence) -> Finding:
        name = flaw.words.name
        about = f"The agent {name}."
        members = [
            Member(trace.id, trace.task_id, name, about, cited_in(trace, flaw))
            for trace in sorted(losses, key=lambda trace: trace.last_step)  # the quickest to read first
        ]
        return self._measured(Finding(name, about, members), flaw, evidence)

    def _measured(self, finding: Finding, flaw: Flaw, evidence: Evidence) -> Finding:
        about = finding.description
        if evidence == "weak":
            about += f" Weak evidence: {'no wins to compare' if self._lost.all() else 'it may be chance'}."
        if flaw.NATURE == "sign":
            about += " Where tasks were tried only once, this may just mark the harder ones."
        shares = self.comparison.shares(self.shown[flaw], self._everyone)
        return Finding(finding.name, about, finding.members, flaw, evidence, *shares)


def cited_in(trace: Trace, flaw: Flaw) -> list[int]:
    return [t for t in flaw.steps_in(trace) or () if t >= 0][:MAX_CITED]
