"""An exported bank, for a service."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Self

from envrig.core import Skill
from envrig.core.skill import as_prompt, skills_prompt
from envrig.method.embedding import Embedder
from envrig.method.retrieval import ConversationBank, bank_of, fits_whole, skills_by_goal
from envrig.method.rows import SkillRow
from envrig.results.banks import BankSettings, read_bank, read_settings
from envrig.utils.errors import EnvrigError


class Bank:
    """Skills, chosen and worded as in the evaluation. A bank that is given whole loads no embedding model.

    Attributes:
        skills: All of them, by id.
    """

    def __init__(self, skills: Mapping[str, Skill], settings: BankSettings | None = None) -> None:
        self.skills = dict(sorted(skills.items()))  # the order in which a run breaks ties
        self._settings = settings or BankSettings()
        self._embed = Embedder(self._settings.embedding.model, Path(":memory:"))  # users' words stay off the disk

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Read a folder of Agent Skills, such as one from `envrig export skills`, or `promotions/current`."""
        folder = Path(folder).expanduser().resolve()  # once, since a promotion may move the link meanwhile
        return cls(read_bank(folder), read_settings(folder))

    def prompt(self, text: str | Sequence[str] = "", goal: str | None = None) -> str:
        """The skills as one block for a prompt.

        Args:
            text: The task, or a list of all that the user has said so far.
            goal: The task, where `text` is a conversation. By default that of all tasks, or else the first text.
        """
        return skills_prompt(self.skills_for(text, goal), self._settings.max_characters)

    def skills_for(self, text: str | Sequence[str] = "", goal: str | None = None) -> list[Skill]:
        """The skills that `prompt` is made of."""
        said, settings = [text] if isinstance(text, str) else list(text), self._settings
        if not all(isinstance(each, str) for each in said):
            raise EnvrigError("a Bank takes the task as text, or a list of the texts of the user's messages.")
        if self._is_whole:
            return list(self.skills.values())
        first, further = self._for_goal(goal or settings.goal or "".join(said[:1]), settings.has_user)
        recall = further.recall(first, []) if further else lambda so_far: []
        return [
            *first.values(),
            *(new for so_far in accumulate(f"{each}\n" for each in said) for new in recall(so_far)),
        ]

    def _for_goal(self, goal: str, has_user: bool) -> tuple[dict[str, Skill], ConversationBank | None]:
        """The skills that an episode starts with, the most relevant first, and those that a user may bring up."""
        retrieval = self._settings.retrieval
        [first] = skills_by_goal(self._rows, [goal], self._embed, retrieval)
        is_needed = has_user and not fits_whole(self.skills.values(), retrieval)
        return first, ConversationBank(self.skills, retrieval.top_k) if is_needed else None

    @cached_property
    def _is_whole(self) -> bool:
        skills, room = self.skills.values(), self._settings.max_characters
        has_room = room is None or sum(len(as_prompt([skill])) + 1 for skill in skills) <= room
        return has_room and fits_whole(skills, self._settings.retrieval)

    @cached_property
    def _rows(self) -> list[SkillRow]:
        return bank_of(self.skills, self._embed)
