"""What the jobs of a designer share."""

from dataclasses import dataclass
from functools import cached_property

from envrig.casting import Role
from envrig.identity import digest
from envrig.running.jobs import KeptJob, Result


@dataclass(frozen=True)
class DesignerJob(KeptJob[Result]):
    """A user's designer calls its model itself, so its answers are kept. Ours repeat theirs at no cost."""

    ROLE = "designer"

    designer: Role

    @cached_property
    def journal_key(self) -> str | None:
        return digest(self.id, self.designer.version, self) if self.designer.is_own else None
