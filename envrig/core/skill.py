"""A lesson that an agent can use on a later task."""

from dataclasses import dataclass, field
from typing import Any

from envrig.utils.identity import digest

LESSON, WORKFLOW, EXAMPLE = (
    "lesson",
    "workflow",
    "example",
)  # the kinds that a model reads: a rule, steps, a solved task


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
