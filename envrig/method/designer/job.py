"""What the jobs of a designer share."""

from dataclasses import dataclass
from functools import cached_property

from envrig.method.roles import Role
from envrig.runner.jobs import CachedJob, Result
from envrig.utils.identity import digest


@dataclass(frozen=True)
class DesignerJob(CachedJob[Result]):
    """The answers of a user's designer are kept, since it may pay for them, or give others each time."""

    ROLE = "designer"

    designer: Role

    @cached_property
    def journal_key(self) -> str | None:
        return digest(self.id, self.designer.version, self) if self.designer.is_own else None
