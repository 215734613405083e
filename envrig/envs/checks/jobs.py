"""The checks as jobs, so that a bridge that hangs or dies cannot take the checker with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from envrig.core import Environment, Task
from envrig.core.running_layers import BareTask
from envrig.envs.checks.rules import CHECKS, NotApplicableError, play_solution, sample_walks
from envrig.envs.checks.walks import WalkStep
from envrig.runner.jobs import CachedJob, Job
from envrig.utils.errors import UnavailableError, format_exception
from envrig.utils.identity import digest


@dataclass(frozen=True)
class Finding:
    """`raised` means that the check could not be finished, and `skipped` that it does not apply.

    `unavailable` says what would have to be set up for it.
    """

    problem: str | None = None
    raised: bool = False
    skipped: bool = False
    unavailable: str | None = None


@dataclass(frozen=True)
class Soundness:
    """One task's two checks. Either is None if it did not run, and `error` says why if that was a fault.

    `unavailable` means that the fault is this machine's, and not the task's.
    """

    null_failed: bool | None = None
    reference_passed: bool | None = None
    refusal: str = ""
    error: str | None = None
    unavailable: bool = False

    @property
    def broken(self) -> str | None:
        if self.error:
            return f"it cannot be graded: {self.error}"
        if not self.null_failed:
            return "doing nothing passes"
        return f"its reference solution fails. {self.refusal}".strip() if self.reference_passed is False else None


@dataclass(frozen=True)
class ScreenTaskJob(CachedJob[Soundness]):
    LABEL = "task checks"
    RESULT = TypeAdapter(Soundness)

    task: Task
    verifier: str = ""

    @property
    def id(self) -> str:
        return digest("screening", self.task.id, self.task.goal, self.task.version, self.verifier)

    def run(self, env: Environment) -> Soundness:
        try:
            bare = BareTask(env, self.task.id, part=0)
            bare.start(seed=0)
            return Soundness(not bare.verdict().success, *play_solution(env, self.task))
        except UnavailableError:
            return Soundness(error=format_exception(), unavailable=True)
        except Exception:
            return self.crashed(format_exception())

    def is_final(self, result: Soundness) -> bool:
        return result.error is None

    def crashed(self, reason: str) -> Soundness:
        return Soundness(error=reason)


@dataclass(frozen=True)
class Check(CachedJob[Finding]):
    LABEL = "checks"
    RESULT = TypeAdapter(Finding)

    name: str
    tasks: Sequence[Task]
    verifier: str = ""

    @property
    def id(self) -> str:
        return digest("check", self.name, self.tasks, self.verifier)

    def run(self, env: Environment) -> Finding:
        try:
            return Finding(CHECKS[self.name](env, self.tasks))
        except NotApplicableError:
            return Finding(skipped=True)
        except UnavailableError as error:
            return Finding(skipped=True, unavailable=str(error))
        except Exception:
            return self.crashed(format_exception())

    def is_final(self, result: Finding) -> bool:
        return result.problem is None and result.unavailable is None

    def crashed(self, reason: str) -> Finding:
        return Finding(reason, raised=True)


@dataclass(frozen=True)
class Walk(Job[list[list[WalkStep]] | str]):
    LABEL = "walks"

    tasks: Sequence[Task]

    @property
    def id(self) -> str:
        return digest("walk", self.tasks)

    def run(self, env: Environment) -> list[list[WalkStep]] | str:
        try:
            return sample_walks(env, self.tasks)
        except Exception:
            return format_exception()

    def crashed(self, reason: str) -> str:
        return reason
