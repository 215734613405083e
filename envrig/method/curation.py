"""From what a miner has distilled to the candidates for a bank: no duplicate, no flaw, and no more than fit."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from envrig.core import Skill
from envrig.core.skill import EXAMPLE
from envrig.method.embedding import Embed
from envrig.method.miner.curator import merged
from envrig.method.miner.examples import condensed
from envrig.method.particulars import Particulars, without

DUPLICATE_SIMILARITY = 0.92
_NEW_SKILL_SHARE = 4  # one place in so many is kept for new skills
_HELP = re.compile(r"\b(?:wrappers?|staged)\b|\((?:given|refused|not offered)\b")

Curate = Callable[[Sequence[Skill], Sequence[Skill], Callable[[Skill], str]], list[Skill]]


class Dropped(NamedTuple):
    skill: Skill
    reason: str


@dataclass(frozen=True)
class Flaws:
    """Says what bars a skill from a bank, if anything. One with `data` is for a program, which may need such values."""

    particulars: Particulars

    def __call__(self, skill: Skill) -> str:
        if skill.data:
            return ""
        text = f"{skill.title}\n{skill.when}\n{skill.content}"
        if found := self.particulars(text):
            return f"states '{found[0]}', which belongs to one training task"
        if skill.kind != EXAMPLE and (talk := _HELP.search(text.lower())) and not self.particulars.mention(talk[0]):
            return f"speaks of help that later tasks lack ('{talk[0]}')"
        return ""

    def masked(self, skill: Skill) -> Skill:
        """With a blank for each value that belongs to one task."""
        if skill.data:
            return skill
        title, when, content = (without(self.particulars(t), t) for t in (skill.title, skill.when, skill.content))
        return replace(skill, title=title, when=when, content=content)


def curated(
    kept: Sequence[Skill], distilled: Sequence[Skill], flaws: Flaws, curate: Curate | None, embed: Embed, limit: int
) -> tuple[list[Skill], list[Dropped]]:
    """The candidates, and each skill that is not among them with the reason."""
    # An example is meant to have blanks. Any other skill gets them only if there is no curator to send it back to.
    blanked = [flaws.masked(skill) if skill.kind == EXAMPLE or not curate else skill for skill in distilled]
    new = list(condensed(blanked))
    # Old skills have had more rounds to gather support, and would leave a full bank no room for new ones.
    old = best_supported(kept, limit - min(len(new), limit // _NEW_SKILL_SHARE))
    known = {skill.fingerprint for skill in kept}

    def flaw_in(skill: Skill) -> str:
        return "" if skill.fingerprint in known else flaws(skill)

    distinct = deduplicate([*old, *(skill for skill in new if not flaw_in(skill))], embed)
    edited = offered = [*distinct, *filter(flaw_in, new)]
    if curate:
        bank = [skill for skill in offered if skill.fingerprint in known]
        edited = curate(bank, [skill for skill in offered if skill.fingerprint not in known], flaw_in)
    sound = list({skill.fingerprint: skill for skill in edited if not flaw_in(skill)}.values())
    candidates = best_supported(sound, limit)
    dropped = [
        *(
            Dropped(skill, f"it {flaws(skill)}, and so got a blank there")
            for skill, masked in zip(distilled, blanked, strict=True)
            if skill != masked and skill.kind != EXAMPLE
        ),
        *_missing(kept, old, "the bank was full"),
        *_missing(sound, candidates, "the bank was full"),
        *_missing([*old, *new], offered, "another skill says the same"),
        *_missing(offered, edited, "the curator merged or rewrote it"),
        *(Dropped(skill, f"it {flaw_in(skill)}") for skill in edited if flaw_in(skill)),
    ]
    return candidates, dropped


def _missing(before: Iterable[Skill], after: Iterable[Skill], reason: str) -> list[Dropped]:
    left = {skill.fingerprint for skill in after}
    return [Dropped(skill, reason) for key, skill in {s.fingerprint: s for s in before}.items() if key not in left]


def deduplicate(skills: Sequence[Skill], embed: Embed) -> list[Skill]:
    """Fold each skill into a better supported one that says nearly the same.

    Examples, and skills with `data`, must be equal: one word apart in the text can be another way.
    """
    skills = sorted(skills, key=lambda skill: (-skill.support, skill.fingerprint))
    prose = [at for at, skill in enumerate(skills) if not skill.data and skill.kind != EXAMPLE]
    texts = [f"{skills[at].title}. {skills[at].when}. {skills[at].content}" for at in prose]
    vectors = dict(zip(prose, embed(texts) if prose else (), strict=True))

    def says_the_same(one: int, other: int) -> bool:
        if skills[one].kind == skills[other].kind and one in vectors and other in vectors:
            return bool(vectors[one] @ vectors[other] >= DUPLICATE_SIMILARITY)
        return all(getattr(skills[one], name) == getattr(skills[other], name) for name in ("kind", "content", "data"))

    groups: dict[int, list[Skill]] = {}
    for at, skill in enumerate(skills):
        groups.setdefault(next((first for first in groups if says_the_same(first, at)), at), []).append(skill)
    return list(map(merged, groups.values()))


def best_supported(skills: Sequence[Skill], limit: int) -> list[Skill]:
    """At most `limit` skills, taken from each kind in turn, since support means something else in each."""
    kinds: dict[str, list[Skill]] = {}
    for skill in sorted(skills, key=lambda skill: (-skill.support, skill.fingerprint)):
        kinds.setdefault(skill.kind, []).append(skill)
    ranked = [(rank, kind, skill) for kind, members in kinds.items() for rank, skill in enumerate(members)]
    return [skill for *_, skill in sorted(ranked, key=lambda entry: entry[:2])[:limit]]
