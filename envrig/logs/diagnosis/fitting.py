"""Which counted flaw, if any, is the one that a model has described."""

from dataclasses import replace

from envrig.logs.diagnosis.flaw import Flaw
from envrig.logs.diagnosis.search import Finding, Member, Search

_MIN_OVERLAP = 0.5


def with_flaw(finding: Finding, search: Search) -> list[Finding]:
    """The members in which one flaw shows at a step that the model cited, with its figures, and then the others."""
    traces, lost = {trace.id: trace for trace in search.traces}, search.comparison.lost

    def hit_by(flaw: Flaw) -> list[Member]:
        return [each for each in finding.members if set(each.cited) & set(flaw.steps_in(traces[each.episode_id]) or ())]

    def overlap(flaw: Flaw, hits: int) -> float:
        return hits / (int((search.shown[flaw] & lost).sum()) + len(finding.members) - hits)

    size = len(finding.members)
    about_as_common = (f for f, shows in search.shown.items() if size / 2 <= (shows & lost).sum() <= 2 * size)
    overlaps = {flaw: overlap(flaw, len(hit_by(flaw))) for flaw in about_as_common}
    close = sorted((f for f in overlaps if overlaps[f] >= _MIN_OVERLAP), key=lambda f: (-overlaps[f], -f.weight))
    if not (flaw := next((each for each in close if search.evidence_for(each) != "none"), None)):
        return [finding]
    hits = hit_by(flaw)
    ids = {each.episode_id for each in hits}
    parts = [search.with_evidence(replace(finding, description=hits[0].description, members=hits), flaw)]
    if others := [each for each in finding.members if each.episode_id not in ids]:
        parts.append(Finding(f"{finding.name}, in other ways", others[0].description, others))
    return parts
