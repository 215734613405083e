"""A model reads the bank beside the new skills, merges those that say the same, and rewrites the flawed ones."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from envrig.core import Skill
from envrig.core.skill import EXAMPLE
from envrig.models.chat import Chat, FormatError, last_tagged, tagged
from envrig.models.model import Model
from envrig.utils.sizes import clip

BATCH = 20  # new skills in one question
_FIELDS = {"title": 100, "when": 300, "content": 800}  # and the most characters of each
_NUMBERS = re.compile(r"(?:[\d\s,.]|and)+(?=<|\Z)")


def read_fields(text: str) -> tuple[str, str, str] | None:
    title, when, content = (last_tagged(text, tag)[:most] for tag, most in _FIELDS.items())
    return (title, when, content) if all(each.strip(". ") for each in (title, when, content)) else None


def merged(skills: Sequence[Skill]) -> Skill:
    """The first one's text, with the evidence of all. A task that gave several of them counts once."""
    support = {skill.sources or at: skill.support for at, skill in enumerate(skills)}
    sources = tuple(dict.fromkeys(source for skill in skills for source in skill.sources))
    return replace(skills[0], support=sum(support.values()), sources=sources)


@dataclass(frozen=True)
class Curator:
    """It makes small edits, and what it does not name stays as it is. So no reply can wipe out a bank."""

    model: Model
    flaw_in: Callable[[Skill], str]

    def curate(self, bank: Sequence[Skill], new: Sequence[Skill]) -> list[Skill]:
        as_they_are = [skill for skill in (*bank, *new) if not _is_prose(skill)]
        kept, waiting = list(filter(_is_prose, bank)), list(filter(_is_prose, new))
        for start in range(0, len(waiting), BATCH):
            kept = self._with(kept, waiting[start : start + BATCH])
        return kept + as_they_are

    def _with(self, bank: list[Skill], new: list[Skill]) -> list[Skill]:
        skills = result = [*bank, *new]
        if len(skills) == 1 and not self.flaw_in(skills[0]):
            return skills
        chat = Chat(self.model, [skill.fingerprint for skill in skills])

        def question(cap: int) -> str:
            lines = [self._line(number, skill, cap) for number, skill in enumerate(skills, 1)]
            return chat.prompt("curate", bank="\n".join(lines[: len(bank)]), new="\n".join(lines[len(bank) :]))

        def read(said: str) -> None:
            nonlocal result
            edits = [text for _, text in tagged(said, "merge", "edit")]
            if not edits and "<nothing" not in said.lower():
                raise FormatError("Your reply held no complete <merge> or <edit>, nor <nothing/>.")
            result = self._edited(skills, edits)  # it stands even if the flaw below is never mended
            if flawed := next((skill for skill in result if self.flaw_in(skill)), None):
                raise FormatError(f'"{flawed.title}" still {self.flaw_in(flawed)}. Repeat your answer, and <edit> it.')

        chat.consult(chat.prompt("curate_system"), question, read)
        return result

    def _line(self, number: int, skill: Skill, cap: int) -> str:
        flaw = f" [TO EDIT: it {found}]" if (found := self.flaw_in(skill)) else ""
        return f"{number}. {clip(f'{skill.title} (when: {skill.when}) {skill.content}', cap)}{flaw}"

    def _edited(self, skills: Sequence[Skill], edits: Sequence[str]) -> list[Skill]:
        left, result = dict(enumerate(skills, 1)), dict[tuple[int, int], Skill]()
        for edit in edits:
            # Small models copy whole skills into a merge, and the numbers in those are none of ours.
            named = _NUMBERS.match(edit)
            numbers = [int(each) for each in re.findall(r"\d{1,6}", named[0])] if named else []
            if members := [left.pop(number) for number in numbers if number in left]:
                members.sort(key=lambda skill: (bool(self.flaw_in(skill)), -skill.support))
                written = dict(zip(_FIELDS, read_fields(edit) or (), strict=False))
                result[min(numbers), len(result)] = replace(merged(members), **written)  # type: ignore[arg-type]
        result |= {(number, -1): skill for number, skill in left.items()}
        return [result[place] for place in sorted(result)]


def _is_prose(skill: Skill) -> bool:
    return skill.kind != EXAMPLE and not skill.data
