"""The `officeqa` bridge."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass

from envrig import Action, EnvrigError, Task, ToolEnvironment, ToolError, Verdict, tool
from envrig.utils.identity import digest

from .dataset import Documents, questions_file, read_questions, read_splits
from .scoring import exact_match, f1, official_match

_MAX_HITS = 60
_UNOFFICIAL_CAVEAT = "These are not the official questions, so the results are no OfficeQA scores."


@dataclass(kw_only=True, eq=False)
class OfficeQa(ToolEnvironment):
    """Questions about a folder of documents.

    Attributes:
        data: The questions, as CSV, or a folder with one such file.
        documents: Their folder, from that file's. `id_split` is read from there too.
        tolerance: How far a number may be off for the official scorer, as a share of the answer.
        name_sources: Tell the agent which documents the question is about.
    """

    data: str
    documents: str = "treasury_bulletins_parsed"
    id_split: str = ""
    scorer: Literal["official", "exact_match"] = "official"
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0
    name_sources: bool = True
    output_characters: PositiveInt = 6000

    thread_safe = True

    def __post_init__(self) -> None:
        file = questions_file(Path(self.data).expanduser())
        self._questions = read_questions(file)
        self._documents = Documents(file.parent / Path(self.documents).expanduser())
        if file.resolve() in self._documents.files.values():
            raise EnvrigError(f"the agent could read the answers: {file.name} lies among the documents. Move it out.")
        self._splits = read_splits(file.parent / Path(self.id_split).expanduser()) if self.id_split else {}
        if unlisted := [each.uid for each in self._questions if self._splits and each.uid not in self._splits]:
            raise EnvrigError(f"env.id_split does not list the question {unlisted[0]}. Drop one or the other.")

    def tasks(self) -> list[Task]:
        corpus = self._documents.version
        with_splits = ((question, self._splits.get(question.uid, "")) for question in self._questions)
        return [Task(each.uid, each.text, split, digest(each, split, corpus)) for each, split in with_splits]

    def start(self, task: Task, seed: int) -> str:
        self._question = next(each for each in self._questions if each.uid == task.id)
        self._answer: str | None = None
        self._read: list[str] = []
        if missing := [name for name in self._question.files if not self._documents.matching(name)]:
            raise EnvrigError(f"the documents folder lacks {missing[0]}, which it is about.")
        sources = f" Look in: {', '.join(self._question.files)}." if self.name_sources and self._question.files else ""
        return f"{task.goal}\n\nThere are {len(self._documents.files)} documents.{sources}"

    @tool
    def glob(self, pattern: str) -> str:
        """List the documents whose names match a pattern, such as *1953*."""
        return self._clip_lines(self._documents.matching(pattern)) or "No document matches."

    @tool
    def grep(self, pattern: Annotated[str, Field(min_length=1)], path: str = "*") -> str:
        """Show the first 60 lines that contain a text, in any case. It is no regular expression.

        Args:
            pattern: The text.
            path: A document, or a pattern for their names.
        """
        if not (names := self._documents.matching(path)):
            raise ToolError(f"No document matches {path!r:.200}.")
        hits = (
            f"{name}:{number}: {line[max(at - 150, 0) : at + 250]}"
            for name in names
            for number, line in self._documents.lines(name)
            if (at := line.lower().find(pattern.lower())) >= 0
        )
        return self._clip_lines(islice(hits, _MAX_HITS)) or "No line contains that."

    @tool
    def read(
        self,
        path: str,
        start: Annotated[int, Field(ge=1, le=10**9)] = 1,
        limit: Annotated[int, Field(ge=1, le=400)] = 200,
    ) -> str:
        """Show up to `limit` lines of a document, from the line `start` on."""
        lines = islice(self._documents.lines(path), start - 1, start - 1 + limit)
        shown = self._clip_lines(f"{number}: {line}" for number, line in lines) or "The document ends before that line."
        if path not in self._read:
            self._read.append(path)
        return shown

    @tool(ends=True)
    def answer(self, text: str) -> str:
        """Give the answer alone, on one line. This ends the task."""
        if self._answer is not None:
            raise ToolError("You have answered already.")
        self._answer = text
        return "Answered."

    def state(self) -> dict[str, Any]:
        """`documents_read`: the names of those that were opened. `answered`: whether an answer was given."""
        return {"documents_read": list(self._read), "answered": self._answer is not None}

    def verdict(self) -> Verdict:
        gold, answer = self._question.answer, self._answer or ""
        details: dict[str, Any] = {"scorer": self.scorer}
        if not re.fullmatch(r"UID\d+", self._question.uid):
            details["caveat"] = _UNOFFICIAL_CAVEAT
        if self.scorer == "official":
            return Verdict.of(official_match(gold, answer, self.tolerance), tolerance=self.tolerance, **details)
        return Verdict(exact_match(gold, answer), f1(gold, answer), details=details)

    def solution(self) -> list[Action]:
        return [Action("answer", {"text": self._question.answer})]

    def _clip_lines(self, lines: Iterable[str]) -> str:
        shown, chars_left = list[str](), self.output_characters
        for line in lines:
            if len(line) > chars_left and shown:
                return "\n".join([*shown, "[There is more. Ask for less, or start later.]"])
            shown.append(line[:chars_left])
            chars_left -= len(line) + 1
        return "\n".join(shown)
