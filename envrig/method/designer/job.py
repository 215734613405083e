"""What the jobs of a designer share."""

from dataclasses import dataclass
from functools import cached_property

from envrig.method.roles import Role
from envrig.runner.jobs import CachedJob, Result
from envrig.utils.identity import digest


@dataclass(frozen=True)
class DesignerJob(CachedJob[Result]):
    """A user's designer calls its model itself, so its answers are kept. Ours repeat theirs at no cost."""

    ROLE = "designer"

    designer: Role

    @cached_property
    def journal_key(self) -> str | None:
        return digest(self.id, self.designer.version, self) if self.designer.is_own else None
