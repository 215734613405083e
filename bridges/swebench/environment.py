"""The `swebench` bridge."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

from pydantic import PositiveFloat
from pydantic.dataclasses import dataclass

from envrig import EnvrigError, Observation, Task, Verdict, Workspace, tool
from envrig.envs.workspaces.environment import WorkspaceEnvironment
from envrig.envs.workspaces.local import OPT_IN
from envrig.envs.workspaces.workspace import run_checked
from envrig.utils.errors import require_extra
from envrig.utils.identity import digest

from . import repository
from .grading import why_unresolved, with_eval_script
from .images import local_image
from .records import RECIPES, read_instances, read_recipes

_LOCAL_CAVEAT = (
    "These results are local: the images were built from nearby releases. They are no official SWE-bench scores."
)


@dataclass(kw_only=True, eq=False)
class SweBench(WorkspaceEnvironment):
    """The agent edits a repository, and its patch is tested in a new container.

    Attributes:
        data: A JSONL or Parquet file, or a folder with one. Without it, `dataset` comes from the hub.
        train_from: A file or dataset to learn from. What the other has beyond it is then held out.
        base_image: Build local images on this one, by the recipes under `data`.
        test_network: The container of the tests has the network, even where the agent's has none.
    """

    data: str = ""
    dataset: str = "SWE-bench/SWE-bench_Verified"
    train_from: str = ""
    base_image: str = ""
    test_seconds: PositiveFloat = 1800
    test_network: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_extra("swebench", "the swebench bridge")
        if self.workspace == OPT_IN:
            raise EnvrigError("SWE-bench's tasks are images, so they cannot run in a local folder. Start an engine.")
        self._kind.tidy_up()
        self._training = read_instances(self.train_from) if self.train_from else {}
        self._instances = read_instances(self.data or self.dataset) | self._training
        self._recipes = read_recipes(self.data) if self.base_image else {}
        self._verdicts: dict[str, Verdict] = {}

    def tasks(self) -> list[Task]:
        # A local image follows from its recipe and the base. The official ones are too many to pull for a list.
        images = {key: self.base_image or instance.official_image for key, instance in self._instances.items()}
        versions = self._kind.image_versions(set(images.values()), fetch=bool(self.base_image))
        grader = metadata.version("swebench")
        return [
            Task(
                key,
                instance.problem_statement.strip(),
                "" if not self._training else "train" if key in self._training else "test",
                digest(instance.model_dump(warnings=False), self._recipes.get(key), versions[images[key]], grader),
            )
            for key, instance in self._instances.items()
        ]

    def start(self, task: Task, seed: int) -> str:
        self.close()
        self._recipe = self._recipes.get(task.id)
        if self.base_image and not self._recipe:
            raise EnvrigError(f"{RECIPES} has no recipe for it. Add one, or drop env.base_image.")
        self._builds_itself = bool(self._instances[task.id].eval_script and not self._recipe)
        self._instance = with_eval_script(self._instances[task.id], self._recipe)
        return (
            f"{task.goal}\n\nThe repository is in {repository.FOLDER}, where each command starts afresh. "
            "Change its code so that this issue is resolved, and then submit."
        )

    def open_workspace(self) -> Workspace:
        workspace = self._checkout()
        if not self._recipe:  # a local image never had a history
            run_checked(workspace, repository.REMOVE_HISTORY, "remove the repository's history")
        self._first_commit = repository.head(workspace)
        return workspace

    @tool
    def bash(self, command: str) -> Observation:
        """Run a command in a new shell, and see what it prints."""
        return self._run_for_agent(command)

    def verdict(self) -> Verdict:
        return self._grade_checking_disk(self._grade, **self._verdict(b"", None).details)

    def _grade(self) -> Verdict:
        patch = repository.patch_since(self._open, self._first_commit) if self._open else b""
        if patch is None:
            return self._verdict(b"", "no patch could be taken: the repository is wrecked, or the change too large")
        if (key := digest(self._instance.instance_id, patch.hex())) not in self._verdicts:
            with self._checkout(self.test_network) as grader:
                reason = why_unresolved(grader, self._instance, patch, self.test_seconds, self._builds_itself)
                if reason:
                    grader.check_disk_space(beside=self._open)
            self._verdicts[key] = self._verdict(patch, reason)
        return self._verdicts[key]

    def reference(self) -> Callable[[], str | None]:
        gold = self._instance.patch.encode()

        def apply() -> str | None:
            if repository.apply(self._workspace, gold):
                return None
            self._workspace.check_disk_space()
            return "the gold patch does not apply"

        return apply

    def _checkout(self, allow_network: bool = False) -> Workspace:
        wanted: dict[str, Any] = {"workdir": repository.FOLDER, "memory_mb": 4096, "allow_network": allow_network}
        if self._recipe:
            return self._new_workspace(local_image(self._recipe, self.base_image), **wanted)
        # That file activates the conda environment of an official image.
        variables = {"BASH_ENV": "/root/.bashrc"}
        workspace = self._new_workspace(self._instance.official_image, variables=variables, **wanted)
        repository.checkout(workspace, self._instance.base_commit)
        return workspace

    def _verdict(self, patch: bytes, reason: str | None) -> Verdict:
        prediction = {
            "instance_id": self._instance.instance_id,
            "model_name_or_path": "envrig",
            "model_patch": patch.decode(errors="replace"),
        }
        details = {"prediction": prediction, "reason": reason, "caveat": _LOCAL_CAVEAT if self._recipe else None}
        return Verdict.of(reason is None, reason or "", **{key: value for key, value in details.items() if value})
