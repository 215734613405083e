"""A lesson that an agent can use on a later task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any

from envrig.utils.identity import digest
from envrig.utils.sizes import clip
from envrig.utils.texts import quoted

# The kinds that a model reads: a rule, steps, and a solved task.
LESSON, WORKFLOW, EXAMPLE = "lesson", "workflow", "example"


@dataclass(frozen=True, slots=True)
class Skill:
    """A lesson, in ReasoningBank's form.

    Attributes:
        title: A few words.
        when: When to use it. Retrieval compares this with the task's goal.
        content: The lesson, in words.
        kind: Skills compete in retrieval only with others of their kind.
        data: The lesson for a program to follow, where the miner can write it so.
        support: How many tasks bear it out.
        sources: The episodes that it was mined from.
    """

    title: str
    when: str
    content: str
    kind: str = LESSON
    data: dict[str, Any] = field(default_factory=dict)
    support: int = 1
    sources: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        """Covers all that can change what an agent does with the skill."""
        return digest(self.title, self.when, self.content, self.kind, self.data)


def as_prompt(skills: Iterable[Skill]) -> str:
    """In an order that no task changes, so that providers can cache a whole bank.

    Examples go last, nearest to the task, and those of one kind of task share a heading.
    """
    ordered = sorted(skills, key=lambda skill: (skill.kind == EXAMPLE, skill.title, skill.when, skill.content))
    lines = [f"- {skill.title} (when: {skill.when}) {skill.content}" for skill in ordered if skill.kind != EXAMPLE]
    for (title, when), alike in groupby(ordered[len(lines) :], key=lambda skill: (skill.title, skill.when)):
        lines += [f"{title} (when: {when}):", *(f"- {skill.content}" for skill in alike)]
    return "\n".join(lines)


def listed_within(skills: Sequence[Skill], characters: int) -> str:
    """As many of the first as fit."""
    sizes = accumulate(len(as_prompt([skill])) + 1 for skill in skills)
    return clip(as_prompt(skills[: max(sum(size <= characters for size in sizes), 1)]), characters)


def skills_prompt(skills: Sequence[Skill], characters: int | None = None) -> str:
    """The block that the template agent_task makes of them."""
    listed = as_prompt(skills) if characters is None else listed_within(skills, characters)
    return f"Skills from earlier tasks:\n{quoted(listed)}" if skills else ""
