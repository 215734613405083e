"""The unit of work that a worker process runs."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from pydantic import TypeAdapter

from envrig.core import Environment
from envrig.runner.journal import Journal
from envrig.utils.errors import EnvrigError
from envrig.utils.masking import masked

Result = TypeVar("Result")


class Job(ABC, Generic[Result]):
    """Work that needs an environment or a model. It and its result cross processes by pickle."""

    LABEL: ClassVar = "jobs"  # for the progress bar
    ROLE: ClassVar[str] = "agent"  # whose code it runs, beside the environment's
    TRIES: ClassVar = 1  # each on a new environment, before it counts as crashed

    @property
    @abstractmethod
    def id(self) -> str:
        """The job's identity. With a call's index and request, it keys the reply in the journal."""

    @abstractmethod
    def run(self, env: Environment) -> Result:
        """Do the work, in a worker."""

    @property
    def is_unmetered(self) -> bool:
        """Whether it may call a model out of our sight, so that a budget can only keep it from starting."""
        return False

    @property
    def reports_as(self) -> str:
        """The role whose price the tokens get that its agent reports."""
        return self.ROLE

    def error_in(self, result: Result) -> str | None:
        """What broke, if the result is one that a working set-up would not give."""
        return None

    def crashed(self, reason: str) -> Result:
        """The result of a job whose environment raised or hung, or that kills its process even when it runs alone."""
        raise EnvrigError(f"{type(self).__name__} {self.id} stopped the run: {reason}")


class CachedJob(Job[Result]):
    """A job whose result the journal keeps."""

    RESULT: ClassVar[TypeAdapter[Any]]

    @property
    def journal_key(self) -> str | None:
        """Covers all that decides the result. None keeps nothing."""
        return self.id

    def masked(self, result: Result) -> Result:
        """Without secrets. This runs in the worker, which knows those of its environment."""
        return masked(result)

    def is_final(self, result: Result) -> bool:
        """Whether another try would end the same way."""
        return True

    def load(self, journal: Journal) -> Result | None:
        text = (key := self.journal_key) and journal.get(key)
        return self.from_json(text) if text else None

    def to_json(self, result: Result) -> str:
        return self.RESULT.dump_json(result).decode()

    def from_json(self, text: str) -> Result:
        result: Result = self.RESULT.validate_json(text)
        return result


# Yields jobs and is sent their results. A plan sees its own results alone, so timing cannot change what it does.
Plan: TypeAlias = Generator[Sequence[Job[Any]], list[Any], Result]
