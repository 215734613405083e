"""What an environment is."""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import ConfigDict

from envrig.errors import EnvrigError


@dataclass(frozen=True, slots=True)
class Task:
    """One problem of an environment.

    Attributes:
        id: Unique in its environment, and the same on every machine.
        goal: What the agent is asked to do.
        split: The bridge's name for the set that the task belongs to.
        version: Changes when the task's data does, so that stored episodes of it are not reused.
    """

    id: str
    goal: str
    split: str = "train"
    version: str = ""


@dataclass(frozen=True, slots=True)
class Tool:
    """Something that an agent can call. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Action:
    """One call of a tool."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    name: str
    args: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def do(cls, text: str) -> Self:
        """A command for a text game, whose one tool is `do`."""
        return cls("do", {"text": text})

    def __str__(self) -> str:
        if self.name == "do" and list(self.args) == ["text"]:
            return str(self.args["text"])
        arguments = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.args.items())
        return f"{self.name}({', '.join(arguments)})"


@dataclass(frozen=True, slots=True)
class Attachment:
    """Something that is not text, such as a screenshot. `data` is base64."""

    media_type: str
    data: str


@dataclass(frozen=True, slots=True)
class Observation:
    """What an environment says.

    Attributes:
        text: What the agent reads.
        actions: The admissible commands, where the environment lists them.
        data: Further plain data for the agent.
        error: Why the action was not carried out. A bad action is an observation, never an exception.
        attachments: Images and other files.
        done: The task has ended, won or not.
    """

    text: str
    actions: list[str] | None = None
    data: dict[str, Any] | None = None
    error: str | None = None
    attachments: tuple[Attachment, ...] = ()
    done: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the verifier decided. Under a Chain, `parts` holds one verdict per task."""

    success: bool
    score: float
    parts: tuple["Verdict", ...] = ()

    def __post_init__(self) -> None:
        if not math.isfinite(self.score):
            raise ValueError(f"a verdict's score must be a finite number, not {self.score}")


class Environment(ABC):
    """Tasks, the tools to attempt them, and a verifier.

    Attributes:
        replays_exactly: The same task, seed and actions always give the same observations.
    """

    replays_exactly: bool = True

    @abstractmethod
    def tasks(self) -> list[Task]:
        """Every task, of every split."""

    @abstractmethod
    def tools(self) -> list[Tool]:
        """What the agent can call now."""

    @abstractmethod
    def reset(self, task_id: str, seed: int = 0) -> Observation:
        """Start a task afresh. `seed` is for noise only; it never picks the task."""

    @abstractmethod
    def step(self, action: Action) -> Observation:
        """Carry out one action."""

    @abstractmethod
    def verdict(self) -> Verdict:
        """Grade the task as it stands, whether or not it has ended."""

    def state(self) -> dict[str, Any]:
        """Plain data that Contracts may read. Never publish the verdict or an answer key."""
        return {}

    def training_split(self) -> str:
        """The split to learn from. All others are held out."""
        return "train"

    def task(self, task_id: str) -> Task:
        """One task by its id."""
        for task in self.tasks():
            if task.id == task_id:
                return task
        raise EnvrigError(f"there is no task '{task_id}'. tasks() lists the ids.")

    def action_for(self, command: str) -> Action:
        """The action that an entry of `Observation.actions` stands for."""
        return Action.do(command)

    def close(self) -> None:  # noqa: B027 (most environments hold nothing)
        """Release what the environment holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
