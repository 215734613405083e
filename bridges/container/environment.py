"""The `container` bridge."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pydantic import PositiveFloat
from pydantic.dataclasses import dataclass

from envrig.core import Observation, Task, Verdict
from envrig.core.toolbox import tool
from envrig.envs.workspaces.dockerfile import base_images
from envrig.envs.workspaces.environment import WorkspaceEnvironment, failure_of
from envrig.envs.workspaces.local import OPT_IN
from envrig.envs.workspaces.workspace import Workspace, files_under
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest

from . import grading
from .assignment import Assignment
from .harbor import read_folders
from .lines import read_lines

_MAX_PULLED_TO_LIST = 4


@dataclass(kw_only=True, eq=False)
class ContainerTasks(WorkspaceEnvironment):
    """Attributes:
    data: A folder of Harbor tasks, or a JSONL file.
    image: For a JSONL file, as are `test_command` and `tests`.
    tests: A folder beside that file, which the agent never sees.
    protected: Paths of the image that are put back as they were before the tests run.
    base_image: The build argument BASE_IMAGE.
    keep_processes: What the agent left running stays so during the tests.
    """

    data: str
    image: str = ""
    test_command: str = ""
    tests: str = ""
    protected: tuple[str, ...] = ()
    base_image: str = ""
    test_seconds: PositiveFloat = 500
    keep_processes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._kind.tidy_up()
        data = Path(self.data).expanduser()
        if data.is_dir() and self.workspace == OPT_IN:
            raise EnvrigError("Harbor tasks write to /tests and /logs, so they need a container. Use the JSONL form.")
        self._assignments = (
            read_folders(data) if data.is_dir() else read_lines(data, self.image, self.test_command, self.tests)
        )
        if not self._assignments:
            raise EnvrigError(f"{data} holds no task. env.data is a folder of Harbor tasks, or a JSONL file.")
        self._verdict: Verdict | None = None

    def tasks(self) -> list[Task]:
        images = [self._images_of(assignment) for assignment in self._assignments]
        named = set().union(*images)
        versions = self._kind.image_versions(named, fetch=len(named) <= _MAX_PULLED_TO_LIST)
        return [
            Task(each.id, each.instruction, each.split, digest(each.version, [versions[image] for image in its_images]))
            for each, its_images in zip(self._assignments, images, strict=True)
        ]

    def start(self, task: Task, seed: int) -> str:
        self.close()
        self._assignment: Assignment = next(assignment for assignment in self._assignments if assignment.id == task.id)
        if self._assignment.refusal:
            raise EnvrigError(self._assignment.refusal)
        self._verdict, self._untouched = None, True
        return f"{task.goal}\n\nYou have a shell. Each command starts afresh in the work folder. Submit when done."

    def open_workspace(self) -> Workspace:
        image = self._assignment.image
        if isinstance(image, Path):
            image = self._kind.build(image, self._build_arguments, self._assignment.build_seconds)
        workspace = self._new_workspace(image, **self._assignment.wants)
        self._packed = grading.pack(workspace, self.protected) if self.protected else b""
        return workspace

    @tool
    def bash(self, command: str) -> Observation:
        """Run a command in a new shell, and see what it prints."""
        self._verdict, self._untouched = None, False
        seen = self._run_for_agent(command, self._assignment.agent.user)
        if self._assignment.agent.seconds and self._agents_seconds >= self._assignment.agent.seconds:
            return replace(seen, text=f"{seen.text}\n[The task's time is used up.]", done=True)
        return seen

    def verdict(self) -> Verdict:
        self._verdict = self._verdict or self._minding_the_disk(self._graded)
        return self._verdict

    def reference(self) -> Callable[[], str | None] | None:
        return self._solve if self._assignment.solution else None

    @property
    def _build_arguments(self) -> dict[str, str]:
        return {"BASE_IMAGE": self.base_image} if self.base_image else {}

    def _images_of(self, assignment: Assignment) -> list[str]:
        if isinstance(assignment.image, Path):
            return base_images(assignment.image, self._build_arguments)
        return [assignment.image] if assignment.image else []

    def _solve(self) -> str | None:
        assignment, self._verdict, self._untouched = self._assignment, None, False
        if assignment.solution_files:
            self._workspace.put(files_under(assignment.solution_files, "/solution"))
        seconds = assignment.agent.seconds or self.test_seconds
        if failure := failure_of(self._workspace.run(assignment.solution, seconds, user=assignment.agent.user)):
            self._workspace.require_room()
        return failure

    def _graded(self) -> Verdict:
        workspace = self._workspace
        if not (self.keep_processes or self._untouched):
            workspace.end_processes()  # or one could wait for the tests, and then write their reward
        if self.protected and (failure := grading.unpack(workspace, self.protected, self._packed)):
            return Verdict.of(False, reason=f"env.protected could not be put back: {failure}")
        return grading.grade(workspace, self._assignment, self.test_seconds, self._untouched)
