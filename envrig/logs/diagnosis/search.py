"""Try every flaw on the logs, and pick the few that account for the losses."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, permutations
from statistics import NormalDist
from typing import Literal

import numpy as np

from envrig.logs.diagnosis import call_flaws, episode_flaws, wrong_calls
from envrig.logs.diagnosis.evidence import Comparison, Mask
from envrig.logs.diagnosis.flaw import Flaw, LogStats
from envrig.logs.diagnosis.traces import Trace

MAX_FLAWS = 8
MAX_CITED = 5
FALSE_ALARMS = 0.05  # the chance of any strong finding in logs that have none
_MIN_RATIO = 1.5
_MIN_Z_OF_GRADER = NormalDist().inv_cdf(0.99)
_MIN_SHARE = {"strong": 0.01, "grader": 0.01, "weak": 0.05}  # of all losses
_SCREENING_SAMPLE = 200

Evidence = Literal["strong", "grader", "weak", "none"]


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
    shown_in: list[str] | None = None
    fault: str = "agent"


def candidates(stats: LogStats) -> Iterator[Flaw]:
    """Every flaw to try. Of two with equal evidence, the earlier is picked."""
    verbs, finish = stats.verbs, stats.finish
    or_any = [*verbs, None]
    yield from map(call_flaws.retries_unchanged, or_any)
    yield from (call_flaws.repeats(verb, times) for times in (4, 3, 2) for verb in or_any)
    yield from (call_flaws.ignores_failure(verb, finish) for verb in or_any)
    of_any_tool = dict.fromkeys((None, argument) for _, argument in stats.arguments)
    yield from (call_flaws.guesses_argument(*each) for each in chain(stats.arguments, of_any_tool))
    yield from map(call_flaws.fails, verbs)

    pairs = [(one, other) for one, other in permutations(verbs, 2) if not one.overlaps(other)]
    yield from (episode_flaws.skips_prerequisite(*pair, finish, pair[0] in stats.endings) for pair in pairs)
    before_finish = (pair for pair in pairs if not (finish and any(map(finish.overlaps, pair))))
    yield from (episode_flaws.skips_check(*pair, finish) for pair in before_finish)
    yield from map(episode_flaws.never_calls, verbs)

    limits = {math.ceil(stats.median_calls * share) - 1 for share in (0.01, 0.25, 0.375, 0.5)}
    yield from (episode_flaws.stops_early(limit) for limit in sorted(limits) if limit >= 0)
    yield from map(episode_flaws.runs_too_long, (None, max(10, math.ceil(2 * stats.median_calls))))
    yield from map(call_flaws.resorts_to, verbs)

    for verb in verbs:
        flaw = episode_flaws.differs_from_wins(verb, stats.wins)
        # Only verbs on which wins can be checked against each other. In others, they may differ as much as losses.
        if any(flaw.scope(win) for wins in stats.wins.values() for win in wins):
            yield flaw


class Search:
    def __init__(self, traces: Sequence[Trace]) -> None:
        self.traces = sorted(traces, key=lambda trace: trace.id)
        self.comparison = Comparison(self.traces)
        self._all = np.ones(len(traces), dtype=np.bool_)
        self._lost = self.comparison.lost
        tried = list(candidates(LogStats.of(self.traces)))
        self._min_z = -NormalDist().inv_cdf(FALSE_ALARMS / len(tried))
        scopes = {flaw.scope for flaw in tried}
        self._in_scope = {scope: np.array([scope(trace) for trace in self.traces], np.bool_) for scope in scopes}
        self.shown = {flaw: self._where(flaw) for flaw in tried if not self._is_usual(flaw)}
        self.wrong_calls = wrong_calls.first_wrong_calls(self.traces)
        self._by_grader = list(wrong_calls.as_flaws(self.wrong_calls))
        self.shown |= {f: np.array([f.steps_in(t) is not None for t in self.traces]) for f in self._by_grader}
        self._in_scope |= {flaw.scope: self._all for flaw in self._by_grader}
        # Expected calls are only one way to win. They lead only if departing from them goes with losing.
        departs = np.any([~self._all, *(self.shown[flaw] for flaw in self._by_grader)], axis=0)
        self._trusts_grader = bool(self._lost.all() or self.comparison.z(departs, self._all) >= _MIN_Z_OF_GRADER)

    def findings(self) -> list[Finding]:
        """Every loss is in one. Those that may be chance come last, after the losses without a pattern."""
        left = self._all.copy()
        patterns = [flaw for flaw in self.shown if not (self._trusts_grader and flaw in self._by_grader)]
        causes, endings = ([f for f in patterns if f.is_ending == last] for last in (False, True))
        found = list(self._pick(causes, left, "strong", MAX_FLAWS - 1))
        by_grader = list(self._pick(self._by_grader, left, "grader", MAX_FLAWS * self._trusts_grader))
        found += self._pick(causes, left, "weak", MAX_FLAWS - 1 - len(found))
        found += self._pick(endings, left, "strong", MAX_FLAWS - len(found))
        found += self._pick(endings, left, "weak", MAX_FLAWS - len(found))
        if rest := self._losses(left):
            name, about = "no pattern found", "Nothing in the order or the results of their calls sets these apart."
            found.append(Finding(name, about, [Member(trace.id, trace.task_id, name, about) for trace in rest]))
        rank = {"strong": 0, "grader": 0, "none": 1, "weak": 2}
        return sorted(found + by_grader, key=lambda each: (rank[each.evidence], -len(each.members)))

    def evidence_for(self, flaw: Flaw) -> Evidence:
        if self._trusts_grader and flaw in self._by_grader:
            return "grader" if self._graded(flaw, self._all) else "none"
        if self._strong(flaw, self._all):
            return "strong"
        return "weak" if self._weak(flaw, self._all) else "none"

    def with_evidence(self, finding: Finding, flaw: Flaw) -> Finding:
        """A cluster that was found in another way, with the figures of a flaw that fits it."""
        about = f"{finding.description.rstrip('.')}. Counted as: {flaw.name}."
        return self._measured(replace(finding, description=about), flaw, self.evidence_for(flaw))

    def _pick(self, flaws: Sequence[Flaw], left: Mask, evidence: Evidence, limit: int) -> Iterator[Finding]:
        """Each pick takes its episodes out of `left`, so that the next cannot restate it."""
        score = {"strong": self._strong, "grader": self._graded, "weak": self._weak}[evidence]
        min_size = max(2, _MIN_SHARE[evidence] * self._lost.sum())
        for _ in range(limit):
            large = (flaw for flaw in flaws if (self.shown[flaw] & left & self._lost).sum() >= min_size)
            scores = {flaw: flaw.weight * score(flaw, left) for flaw in large}
            if not any(scores.values()):
                return
            flaw = max(scores, key=scores.__getitem__)
            yield self._finding(flaw, self._losses(self.shown[flaw] & left), evidence)
            left &= ~self.shown[flaw]

    def _strong(self, flaw: Flaw, left: Mask) -> float:
        shows, among = self.shown[flaw], self._in_scope[flaw.scope] & left
        if not (self._stands_out(shows, among) and self._stands_out(shows, self._all)):
            return 0
        return z if (z := self.comparison.z(shows, among)) >= self._min_z else 0

    def _graded(self, flaw: Flaw, left: Mask) -> float:
        return float((self.shown[flaw] & left & self._lost).sum()) * self._stands_out(self.shown[flaw], self._all)

    def _weak(self, flaw: Flaw, left: Mask) -> float:
        shows, among = self.shown[flaw], self._in_scope[flaw.scope] & left
        if flaw.kind == "sign" or not all(self._stands_out(shows, each) for each in (among, left, self._all)):
            return 0
        if flaw.kind == "omission":
            in_losses, in_wins = self.comparison.shares(shows, self._in_scope[flaw.scope])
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
        wins = np.flatnonzero(self._in_scope[flaw.scope] & ~self._lost)
        sample = wins[:: len(wins) // _SCREENING_SAMPLE + 1]
        return 2 * sum(flaw.steps_in(self.traces[at]) is not None for at in sample) > len(sample)

    def _where(self, flaw: Flaw) -> Mask:
        shows = self._in_scope[flaw.scope].copy()
        shows[shows] = [flaw.steps_in(self.traces[at]) is not None for at in np.flatnonzero(shows).tolist()]
        return shows

    def _losses(self, mask: Mask) -> list[Trace]:
        return [self.traces[at] for at in np.flatnonzero(mask & self._lost)]

    def _finding(self, flaw: Flaw, losses: Sequence[Trace], evidence: Evidence) -> Finding:
        name = flaw.name
        about = f"The agent {name}."
        members = [
            Member(trace.id, trace.task_id, name, about, _cited_in(trace, flaw))
            for trace in sorted(losses, key=lambda trace: trace.last_step)  # the quickest to read first
        ]
        return self._measured(Finding(name, about, members), flaw, evidence)

    def _measured(self, finding: Finding, flaw: Flaw, evidence: Evidence) -> Finding:
        about = finding.description
        if evidence == "weak":
            about += f" Weak evidence: {'no wins to compare' if self._lost.all() else 'it may be chance'}."
        if flaw.kind == "sign":
            about += " Where tasks were tried only once, this may just mark the harder ones."
        shares = self.comparison.shares(self.shown[flaw], self._all)
        shown_in = [self.traces[at].id for at in np.flatnonzero(self.shown[flaw])]
        return Finding(finding.name, about, finding.members, flaw, evidence, *shares, shown_in)


def _cited_in(trace: Trace, flaw: Flaw) -> list[int]:
    return [t for t in flaw.steps_in(trace) or () if t >= 0][:MAX_CITED]
