"""Environments whose agent acts in a workspace."""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from envrig.core import Action, Observation, Verdict
from envrig.core.registry import resolve
from envrig.core.running_layers import in_stage
from envrig.core.toolbox import ToolEnvironment, ToolError, tool
from envrig.envs.workspaces.local import OPT_IN
from envrig.envs.workspaces.workspace import KILLED, MAX_OUTPUT_BYTES, CommandResult, Workspace, WorkspaceSpec
from envrig.utils.errors import EnvrigError
from envrig.utils.sizes import clip

MAX_COMMAND_BYTES = 100_000  # Linux takes no longer argument than 128 kB
# Known by identity, so no agent or Contract can send it.
_APPLY_REFERENCE = Action("apply_reference_solution")
_KINDS = {"container": "envrig.envs.workspaces.container:Container", OPT_IN: "envrig.envs.workspaces.local:LocalFolder"}


@dataclass(kw_only=True, eq=False)
class WorkspaceEnvironment(ToolEnvironment):
    """Opens a workspace when an episode first needs one. Its fields are options under `env`."""

    workspace: str = "container"
    network: bool = False
    memory_mb: Annotated[int, Field(ge=16)] | None = None
    cpus: PositiveFloat | None = None
    processes: Annotated[int, Field(ge=16)] = 512
    capabilities: tuple[str, ...] = ()
    max_images: PositiveInt | None = None
    command_seconds: PositiveFloat = 60
    output_characters: PositiveInt = 10_000

    replays_exactly = False
    thread_safe = True

    def __post_init__(self) -> None:
        if self.workspace == "local":
            raise EnvrigError(f"a local folder isolates nothing. To accept that, set env.workspace to {OPT_IN}.")
        self._kind: type[Workspace] = resolve(self.workspace, _KINDS, "workspace")
        if not (isinstance(self._kind, type) and issubclass(self._kind, Workspace)):
            raise EnvrigError(f"the workspace '{self.workspace}' must be a subclass of envrig.Workspace.")
        self._open: Workspace | None = None
        self._last: dict[str, Any] = {}
        self._submitted = False
        self.close()

    @abstractmethod
    def open_workspace(self) -> Workspace:
        """A workspace in the first state of the task that was last started."""

    def reference(self) -> Callable[[], str | None] | None:
        """What puts the task's reference solution in place, and returns what went wrong. None if there is none."""
        return None

    def solution(self) -> list[Action] | None:
        return [_APPLY_REFERENCE, Action("submit")] if self.reference() else None

    def step(self, action: Action) -> Observation:
        if action is _APPLY_REFERENCE and (apply := self.reference()):
            problem = apply()
            return Observation(problem or "Applied.", error=problem)
        return super().step(action)

    def state(self) -> dict[str, Any]:
        """`commands`: how many have run. `last_command`, `last_exit_code`: of the latest. `submitted`: it is over."""
        return {**self._last, "submitted": self._submitted}

    def aftercare(self) -> Callable[[], None]:
        return self._kind.tidy_up

    def close(self) -> None:
        """Also the first thing that `start` has to do."""
        if self._open:
            self._open.close()
        self._open, self._submitted = None, False
        self._agent_seconds = 0.0  # that its commands have taken
        self._last = {"commands": 0, "last_command": None, "last_exit_code": None}

    @tool(ends=True)
    def submit(self) -> str:
        """Hand in your work as it stands. This ends the task."""
        self._submitted = True
        return "Submitted."

    def _new_workspace(self, image: str, allow_network: bool = False, **task_spec: Any) -> Workspace:
        """The user's limits overrule those that a task wants, and a task may only refuse the network."""
        limits: dict[str, Any] = {"memory_mb": self.memory_mb, "cpus": self.cpus, "processes": self.processes}
        settings = {key: value for key, value in [*task_spec.items(), *limits.items()] if value is not None}
        settings["network"] = (self.network or allow_network) and settings.get("network", True)
        return self._kind(WorkspaceSpec(image, capabilities=self.capabilities, max_images=self.max_images, **settings))

    @property
    def _workspace(self) -> Workspace:
        self._open = self._open or self.open_workspace()
        return self._open

    def _run_for_agent(self, command: str, user: str = "") -> Observation:
        if self._submitted:
            raise ToolError("You have submitted already.")
        if "\0" in command or len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise ToolError(f"A command holds no NUL and at most {MAX_COMMAND_BYTES:,} bytes. Split it.")
        workspace, started = self._workspace, time.monotonic()
        result = workspace.run(command, self.command_seconds, user=user)
        if not in_stage.get():
            self._agent_seconds += time.monotonic() - started
        if result.reports_full_disk:
            workspace.check_disk_space()
        self._last = {
            "commands": self._last["commands"] + 1,
            "last_command": command,
            "last_exit_code": result.exit_code,
        }
        problem = self._limit_message(result)
        note = problem or (f"Exit code {result.exit_code}." if result.exit_code else "")
        printed = clip(result.text, self.output_characters).rstrip("\n")
        return Observation("\n".join(filter(None, [printed, note and f"[{note}]"])) or "[No output.]", error=problem)

    def _grade_checking_disk(self, grade: Callable[[], Verdict], **details: Any) -> Verdict:
        """A loss on a full disk is an error. An error on a disk that the agent filled is a loss, with these details."""
        try:
            verdict = grade()
        except (EnvrigError, OSError):
            if self._open and self._open.has_filled_its_disk():
                return Verdict.of(False, **details | {"reason": "the agent filled the disk"})
            raise
        if self._open and not verdict.success:
            self._open.check_disk_space()
        return verdict

    def _limit_message(self, result: CommandResult) -> str | None:
        if result.stopped:
            limits = {"time": f"{self.command_seconds:g} s", "output": f"{MAX_OUTPUT_BYTES:,} bytes of output"}
            return f"Stopped after {limits[result.stopped]}, with all other processes. Files are kept."
        if result.exit_code == KILLED:
            return f"Killed, most likely for using more than {self._workspace.spec.memory_mb} MB of memory."
        return None
