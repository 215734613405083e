"""The `container` bridge."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pydantic import PositiveFloat
from pydantic.dataclasses import dataclass

from envrig import EnvrigError, Observation, Task, Verdict, Workspace, tool
from envrig.envs.workspaces.environment import WorkspaceEnvironment
from envrig.envs.workspaces.images import base_images
from envrig.envs.workspaces.local import OPT_IN
from envrig.envs.workspaces.workspace import failure_of, files_under, run_checked
from envrig.utils.identity import digest

from . import grading
from .artifacts import UnusableArtifactsError, collect
from .harbor import read_folders
from .tasks import Grader, TaskConfig, read_lines

_MAX_PULLED_TO_LIST = 4


@dataclass(kw_only=True, eq=False)
class ContainerTasks(WorkspaceEnvironment):
    """Coding tasks that are graded by their tests.

    Attributes:
        data: A folder of Harbor tasks, or a JSONL file.
        image: For a JSONL file, as are `test_command` and `tests`.
        tests: A folder beside that file, which the agent never sees.
        protected: Paths of the image that are put back as they were before the tests run.
        base_image: The build argument BASE_IMAGE.
        keep_processes: What the agent left running stays so during the tests.
        test_network: A separate container for the tests has the network, even where the agent's has none.
    """

    data: str
    image: str = ""
    test_command: str = ""
    tests: str = ""
    protected: tuple[str, ...] = ()
    base_image: str = ""
    test_seconds: PositiveFloat = 500
    keep_processes: bool = False
    test_network: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._kind.tidy_up()
        data = Path(self.data).expanduser()
        if data.is_dir() and self.workspace == OPT_IN:
            raise EnvrigError("Harbor tasks write to /tests and /logs, so they need a container. Use the JSONL form.")
        self._configs = (
            read_folders(data) if data.is_dir() else read_lines(data, self.image, self.test_command, self.tests)
        )
        if not self._configs:
            raise EnvrigError(f"{data} holds no task. env.data is a folder of Harbor tasks, or a JSONL file.")
        self._verdict: Verdict | None = None

    def tasks(self) -> list[Task]:
        images = [self._images_of(config) for config in self._configs]
        named = set().union(*images)
        versions = self._kind.image_versions(named, fetch=len(named) <= _MAX_PULLED_TO_LIST)
        return [
            Task(each.id, each.instruction, each.split, digest(each.version, [versions[image] for image in its_images]))
            for each, its_images in zip(self._configs, images, strict=True)
        ]

    def start(self, task: Task, seed: int) -> str:
        self.close()
        self._config: TaskConfig = next(config for config in self._configs if config.id == task.id)
        if self._config.error:
            raise EnvrigError(self._config.error)
        self._verdict, self._untouched = None, True
        return f"{task.goal}\n\nYou have a shell. Each command starts afresh in the work folder. Submit when done."

    def open_workspace(self) -> Workspace:
        config = self._config
        workspace = self._new_workspace(self._image_of(config), **config.spec)
        self._has_service = not config.test_command and _prepare_as_harbor(workspace, config)
        self._protected_archive = grading.save_protected(workspace, self.protected) if self.protected else b""
        return workspace

    @tool
    def bash(self, command: str) -> Observation:
        """Run a command in a new shell, and see what it prints."""
        self._verdict, self._untouched = None, False
        seen = self._run_for_agent(command, self._config.agent.user)
        if self._config.agent.timeout_sec and self._agent_seconds >= self._config.agent.timeout_sec:
            return replace(seen, text=f"{seen.text}\n[The task's time is used up.]", done=True)
        return seen

    def verdict(self) -> Verdict:
        self._verdict = self._verdict or self._grade_checking_disk(self._grade)
        return self._verdict

    def reference(self) -> Callable[[], str | None] | None:
        return self._solve if self._config.solution else None

    @property
    def _build_arguments(self) -> dict[str, str]:
        return {"BASE_IMAGE": self.base_image} if self.base_image else {}

    def _image_of(self, part: TaskConfig | Grader) -> str:
        if isinstance(part.image, Path):
            return self._kind.build(part.image, self._build_arguments, part.build_seconds)
        return part.image

    def _images_of(self, config: TaskConfig) -> list[str]:
        images = [part.image for part in (config, config.grader) if part and part.image]
        named = (base_images(each, self._build_arguments) if isinstance(each, Path) else [each] for each in images)
        return [name for names in named for name in names]

    def _solve(self) -> str | None:
        config, self._verdict, self._untouched = self._config, None, False
        if config.solution_files:
            self._workspace.put(files_under(config.solution_files, "/solution"))
        seconds = config.agent.timeout_sec or self.test_seconds
        if failure := failure_of(self._workspace.run(config.solution, seconds, user=config.agent.user)):
            self._workspace.check_disk_space()
        return failure

    def _grade(self) -> Verdict:
        workspace = self._workspace
        if self._config.grader:
            return self._grade_apart(self._config.grader)
        if not (self.keep_processes or self._has_service or self._untouched):
            workspace.end_processes()  # or one could wait for the tests, and then write their reward
        if self.protected and (
            failure := grading.restore_protected(workspace, self.protected, self._protected_archive)
        ):
            return Verdict.of(False, reason=f"env.protected could not be put back: {failure}")
        return grading.grade(workspace, self._config, self.test_seconds, self._untouched)

    def _grade_apart(self, grader: Grader) -> Verdict:
        try:
            artifacts, folders = collect(self._workspace, grader.artifacts)
        except UnusableArtifactsError as error:
            return grading.failure(str(error), self._untouched)
        with self._new_workspace(self._image_of(grader), self.test_network, **grader.spec) as workspace:
            workspace.run_entrypoint()
            if not self._config.tests:
                run_checked(workspace, "chmod +x /tests/test.sh", "find the tests in their image", grading.ROOT)
            # Or a file that the agent deleted would come back from the image.
            if emptied := shlex.join(each for each in folders if each not in ("/", "/tests")):
                empty = f"mkdir -p {emptied} && find {emptied} -mindepth 1 -delete"
                run_checked(workspace, empty, "make room for the artifacts", grading.ROOT)
            workspace.put(artifacts)
            verdict = grading.grade(workspace, self._config, self.test_seconds, self._untouched)
            if not verdict.success:
                workspace.check_disk_space(beside=self._open)
            return verdict


def _prepare_as_harbor(workspace: Workspace, config: TaskConfig) -> bool:
    """Returns whether the image has started a service."""
    make_folders = "mkdir -p /logs/agent /logs/artifacts && chmod 777 /logs/agent /logs/artifacts && pwd"
    workdir = run_checked(workspace, make_folders, "make the folders under /logs", grading.ROOT).strip()
    has_service = workspace.run_entrypoint()
    if config.files:
        workspace.put(files_under(config.files, workdir))
    return has_service
