"""Run all checks on a bridge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

from envrig.core import Environment, Task
from envrig.core.registry import make
from envrig.core.splits import split_tasks
from envrig.envs.checks.jobs import Check, ScreenTaskJob, Walk
from envrig.envs.checks.rules import CHECKS, same_seed
from envrig.runner.jobs import Job
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest

RunOnNewEnvs = Callable[[Sequence[Job[Any]]], list[Any]]  # each call has new environments


@dataclass(frozen=True)
class CheckReport:
    """What `envrig.check` found.

    Attributes:
        tasks: How many tasks the bridge has.
        reference_passed: How many have a reference solution that passes.
        null_failed: How many are failed by doing nothing, as they should be.
        broken: Why each broken task is so, by id.
        checks: Each check by name, with what it found wrong, or None.
        skipped: The checks that do not apply to this bridge.
    """

    tasks: int
    reference_passed: int
    null_failed: int
    broken: dict[str, str]
    checks: dict[str, str | None]
    skipped: list[str]

    @property
    def passed(self) -> bool:
        return not any(self.checks.values())

    def __str__(self) -> str:
        lines = [
            f"FAILED  {name}: {problem}" if problem else f"{'skipped' if name in self.skipped else 'ok':8}{name}"
            for name, problem in self.checks.items()
        ]
        for reason in dict.fromkeys(self.broken.values()):
            ids = [task_id for task_id, why in self.broken.items() if why == reason]
            lines.append(f"broken  {', '.join(ids[:10])}{f' and {len(ids) - 10} more' * (len(ids) > 10)}: {reason}")
        counts = f"doing nothing fails {self.null_failed}, and a reference solution passes {self.reference_passed}"
        return "\n".join([*lines, f"Of {self.tasks} tasks, {counts}."])


def check(bridge: str | Callable[..., Environment], **options: Any) -> CheckReport:
    """Check a bridge in this process. In a test: `report = envrig.check(Shop)`, and `assert report.passed, report`.

    Args:
        bridge: A bridge's name, or its class.
        **options: Arguments of its constructor.
    """
    make_env = partial(make, bridge, **options) if isinstance(bridge, str) else partial(bridge, **options)

    def run_here(jobs: Sequence[Job[Any]]) -> list[Any]:
        with make_env() as env:
            return [job.run(env) for job in jobs]

    with make_env() as env:
        tasks = split_tasks(env)
    return run_checks(tasks, run_here)


def run_checks(tasks: Sequence[Task], run: RunOnNewEnvs) -> CheckReport:
    version = uuid4().hex  # so that no result comes from a journal
    if not tasks:
        raise EnvrigError("the bridge has no tasks. Check its tasks(), and env.data.")
    tasks = sorted(tasks, key=lambda task: digest(task.id))
    screened = list(zip(tasks, run([ScreenTaskJob(task, version) for task in tasks]), strict=True))
    # A task that cannot be graded would fail every other check for the same reason.
    playable = [task for task, found in screened if not found.error]
    checks: dict[str, str | None] = dict.fromkeys(["same_seed", *CHECKS])
    skipped = [] if playable else list(checks)
    if playable:
        [one], [other] = run([Walk(playable)]), run([Walk(playable)])
        faults = [each for each in (one, other) if isinstance(each, str)]
        checks["same_seed"] = faults[0] if faults else same_seed(playable, one, other)
        findings = {name: run([Check(name, playable, version)])[0] for name in CHECKS}
        checks |= {name: finding.problem for name, finding in findings.items()}
        skipped += ["same_seed"] * (one == []) + [name for name, finding in findings.items() if finding.skipped]
    skipped += ["reference_passes"] * all(found.reference_passed is None for _, found in screened)
    spared = sum(not found.null_failed for _, found in screened)
    unsolved = sum(found.reference_passed is False for _, found in screened)
    checks["null_fails"] = f"doing nothing passes, or cannot be graded, on {spared} tasks" if spared else None
    checks["reference_passes"] = f"the reference solution fails on {unsolved} tasks" if unsolved else None
    return CheckReport(
        tasks=len(tasks),
        reference_passed=sum(bool(found.reference_passed) for _, found in screened),
        null_failed=len(tasks) - spared,
        broken={task.id: found.broken for task, found in sorted(screened, key=lambda pair: pair[0].id) if found.broken},
        checks=checks,
        skipped=skipped,
    )
