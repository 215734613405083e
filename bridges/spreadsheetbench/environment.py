"""The `spreadsheetbench` bridge."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from openpyxl.utils import get_column_letter
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from envrig import EnvrigError, Observation, Task, Verdict, Workspace, tool
from envrig.envs.workspaces.environment import WorkspaceEnvironment
from envrig.envs.workspaces.images import base_images
from envrig.envs.workspaces.workspace import FileTooLargeError
from envrig.utils.errors import UnavailableError
from envrig.utils.identity import data_digest, digest
from envrig.utils.sizes import clip

from .dataset import Case, areas_of, cases_in, read_records
from .grading import passes
from .workbooks import Calculator, Values, stored_values

_FOLDER, _PREVIEW_ROWS, _BUILD_SECONDS = "/tmp/work", 20, 600


@dataclass(kw_only=True, eq=False)
class SpreadsheetBench(WorkspaceEnvironment):
    """The agent edits a workbook with Python, and its cells are compared with the answer.

    Attributes:
        data: The folder with dataset.json.
        image: One with python3 and openpyxl, or a folder with a Dockerfile for it.
    """

    data: str
    image: str = ""
    output_characters: PositiveInt = 6000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._data = Path(self.data).expanduser()
        self._records = read_records(self._data)
        self._calculator = Calculator()
        self._passed: dict[str, bool] = {}

    def tasks(self) -> list[Task]:
        shared = self._image_version(), self._calculator.version
        return [
            Task(each.id, each.instruction, "", digest(each, data_digest(self._data / each.spreadsheet_path), shared))
            for each in self._records
        ]

    def start(self, task: Task, seed: int) -> str:
        self.close()
        self._record = record = next(each for each in self._records if each.id == task.id)
        if record.exclude:
            raise EnvrigError(f"the dataset excludes it: {record.exclude}")
        self._cases = cases_in(self._data / record.spreadsheet_path)
        self._commands: list[str] = []
        self._solved = False
        areas = areas_of(
            record.answer_position, record.answer_sheet, list(stored_values(self._cases[0].answer.read_bytes()))
        )
        again = " All your code will be run again on other workbooks of this shape." * (len(self._cases) > 1)
        return (
            f"{task.goal}\n\nThe workbook is input.xlsx. Save yours as output.xlsx, and submit. These cells count: "
            f"{record.answer_position.strip()}, on {', '.join(dict.fromkeys(area.sheet for area in areas))}.{again}\n\n"
            + clip(_preview(stored_values(self._cases[0].given.read_bytes())), self.output_characters)
        )

    def open_workspace(self) -> Workspace:
        return self._workspace_for(self._cases[0])

    @tool
    def run_python(self, code: str) -> Observation:
        """Run Python in a new process, with openpyxl, and see what it prints. Only files last."""
        seen = self._run_for_agent(command := f"python3 -c {shlex.quote(code)}")
        self._commands.append(command)  # one that was stopped too, since what it had saved stays
        return seen

    def verdict(self) -> Verdict:
        return self._grade_checking_disk(self._grade)

    def _grade(self) -> Verdict:
        passed = [self._passes(case) for case in self._cases]
        feedback = "" if all(passed) else f"The result is right in {sum(passed)} of {len(passed)} workbooks."
        return Verdict(all(passed), fmean(passed), details={"cases": passed}, feedback=feedback)

    def reference(self) -> Callable[[], None]:
        return lambda: setattr(self, "_solved", True)

    @property
    def _build_folder(self) -> Path | None:
        folder = Path(self.image).expanduser()
        return folder if self.image and (folder / "Dockerfile").is_file() else None

    def _image_version(self) -> object:
        if self._build_folder:
            return data_digest(self._build_folder), self._kind.image_versions(base_images(self._build_folder, {}))
        return self.image and self._kind.image_version(self.image)

    def _passes(self, case: Case) -> bool:
        output = case.answer.read_bytes() if self._solved else self._output_for(case)
        if (key := digest(self._record.id, case.answer.name, output.hex())) not in self._passed:
            self._passed[key] = passes(output, case, self._record, self._calculator)
        return self._passed[key]

    def _output_for(self, case: Case) -> bytes:
        """Without an output, the input is graded as it came."""
        if not self._open:
            return case.given.read_bytes()
        if case == self._cases[0]:
            return _output_in(self._open) or case.given.read_bytes()
        with self._workspace_for(case) as workspace:
            for command in self._commands:
                if workspace.run(command, self.command_seconds).reports_full_disk:
                    workspace.check_disk_space(beside=self._open)
            return _output_in(workspace) or case.given.read_bytes()

    def _workspace_for(self, case: Case) -> Workspace:
        if self.workspace == "container" and not self.image:
            raise UnavailableError(
                "the agent's code needs a container. Set env.image to one with python3 and openpyxl."
            )
        self._kind.tidy_up()
        image = self._kind.build(self._build_folder, {}, _BUILD_SECONDS) if self._build_folder else self.image
        workspace = self._new_workspace(image, workdir=_FOLDER)
        workspace.put({f"{_FOLDER}/input.xlsx": case.given.read_bytes()})
        return workspace


def _output_in(workspace: Workspace) -> bytes | None:
    with suppress(FileTooLargeError):
        return workspace.get(f"{_FOLDER}/output.xlsx")
    return None


def _preview(values: Values) -> str:
    lines = []
    for name, sheet in values.items():
        lines.append(f"Sheet {name!r}, with {max((row for row, _ in sheet), default=0)} rows:")
        for number in range(1, _PREVIEW_ROWS + 1):
            cells = [
                f"{get_column_letter(at)}{row}: {value!s:.40}" for (row, at), value in sheet.items() if row == number
            ]
            lines += [" | ".join(cells)] if cells else []
    return "\n".join(lines)
