"""What an environment is."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self

from pydantic import ConfigDict

from envrig.utils.errors import EnvrigError
from envrig.utils.texts import encodable

_CALL = re.compile(r"([\w.-]+)\((.*)\)", re.DOTALL)
_KEY = re.compile(r"(?:^|\s*,)\s*([\w.-]+)\s*=\s*")


def _finite(number: str) -> float:
    if not math.isfinite(float(number)):
        raise ValueError(f"{number} could not be stored")
    return float(number)


_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
_as_json = json.JSONEncoder(ensure_ascii=False).encode  # json.dumps would build an encoder for each value


@dataclass(frozen=True, slots=True)
class Task:
    """One problem of an environment.

    Attributes:
        id: Unique in its environment, and the same on every machine.
        goal: What the agent is asked to do.
        split: The bridge's name for the set that the task belongs to. If no task has one, a hash of the id decides.
        version: Changes when the task's data does, so that stored episodes of it are not reused.
        group: Where the hash decides, tasks of one group, such as a template, get the same split.
    """

    id: str
    goal: str
    split: str = ""
    version: str = ""
    group: str = ""

    def __post_init__(self) -> None:
        if not all(isinstance(each, str) for each in (self.id, self.goal, self.split, self.version, self.group)):
            raise EnvrigError(f"a task's id, goal, split, version and group must be text: {self!r:.200}")
        if not self.id.isascii() and self.id != encodable(self.id):
            raise EnvrigError(f"the task id {self.id!r} is no UTF-8 text. If it is a file's name, rename the file.")


@dataclass(frozen=True, slots=True)
class Tool:
    """Something that an agent can call. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, Any]


TEXT_TOOL = Tool(
    "do", "Type one command.", {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
)
SAY_TOOL = Tool("say", "Say something to the user, and get their answer.", TEXT_TOOL.parameters)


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

    @classmethod
    def say(cls, text: str) -> Self:
        """Speech, for an environment that has a user."""
        return cls("say", {"text": text})

    @property
    def speech(self) -> str | None:
        """The text of a call of `say`. None for any other action."""
        text = self.args.get("text")
        return text if self.name == "say" and len(self.args) == 1 and isinstance(text, str) else None

    @property
    def command(self) -> str | None:
        """The text of a call of `do`. None for any other action."""
        text = self.args.get("text")
        return text if self.name == "do" and isinstance(text, str) else None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The action that is written as `tool(argument=JSON, ...)`, or None if the text is no such call."""
        if not (call := _CALL.fullmatch(text.strip())):
            return None
        args, at = {}, 0
        while key := _KEY.match(call[2], at):
            try:
                args[key[1]], at = _JSON.raw_decode(call[2], key.end())
            except (ValueError, RecursionError):
                return None
        return None if call[2][at:].strip() else cls(call[1], args)

    def __str__(self) -> str:
        if self.name == "do" and list(self.args) == ["text"]:
            return str(self.args["text"])
        arguments = (f"{key}={value if type(value) is int else _as_json(value)}" for key, value in self.args.items())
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

    def as_text(self) -> str:
        """All that a model can read of it, in one text."""
        parts = [self.text, f"Error: {self.error}" if self.error and self.error != self.text else ""]
        parts += [json.dumps(self.data, ensure_ascii=False)] if self.data else []
        parts += ["\n".join(["Listed actions:", *self.actions])] if self.actions and not self.done else []
        return "\n\n".join(filter(None, parts))


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the verifier decided. Under a Chain, `parts` holds one verdict per task.

    Attributes:
        details: Plain data for the store. The report prints a `caveat` in it, and a `prediction` can be exported.
        feedback: What was wrong, in words. The designer and the miner read that of training tasks, and no agent does.
    """

    success: bool
    score: float
    parts: tuple["Verdict", ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    feedback: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.feedback, str):
            raise TypeError(f"a verdict's feedback must be text, not {self.feedback!r:.60}")
        if not math.isfinite(self.score):
            raise ValueError(f"a verdict's score must be a finite number, not {self.score}")
        if self.success not in (True, False):
            raise TypeError(f"a verdict's success must be True or False, not {self.success!r:.60}")
        # NumPy's scalars compare equal to Python's, but cannot be stored.
        object.__setattr__(self, "success", bool(self.success))
        object.__setattr__(self, "score", float(self.score))

    @classmethod
    def of(cls, success: bool, feedback: str = "", **details: Any) -> Self:
        """A verdict whose score is 1 or 0."""
        return cls(success, 1.0 if success else 0.0, details=details, feedback=feedback)


class Environment(ABC):
    """Tasks, the tools to attempt them, and a verifier.

    Attributes:
        instructions: The operator's policy. The agent trusts it, and the designer and the miner see it too.
        has_user: The agent talks with someone. Its plain replies arrive as calls of the tool `say(text)`.
        replays_exactly: The same task, seed and actions always give the same observations.
        thread_safe: Separate instances may work at the same time in one process.
        one_at_a_time: All instances act on the same world, so no two episodes may overlap.
    """

    instructions: str = ""
    has_user: bool = False
    replays_exactly: bool = True
    thread_safe: bool = False
    one_at_a_time: bool = False
    _others: Mapping[str, "Environment"] = MappingProxyType({})  # those that a Chain on this one may name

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
        """Plain data that Contracts may read. Never publish the verdict or an answer key.

        Say in your override's docstring what the fields mean. The designer reads it.
        """
        return {}

    def solution(self) -> list[Action] | None:
        """Actions that win the task that has just been reset, where they are known. No agent or designer sees them."""
        return None

    def snapshot(self) -> object | None:
        """A copy of the whole state, for `restore`. Without one, a saved episode is restored by replay."""
        return None

    def restore(self, snapshot: Any) -> None:
        """Return to a snapshot of the task that has just been reset. One snapshot may be restored many times."""
        raise NotImplementedError(f"{type(self).__name__} offers snapshot(), so it needs restore() too")

    def training_split(self) -> str:
        """The split to learn from. All others are held out."""
        return "train"

    def task(self, task_id: str) -> Task:
        """One task by its id."""
        for task in self.tasks():
            if task.id == task_id:
                return task
        raise EnvrigError(f"there is no task '{task_id}'. tasks() lists the ids.")

    def new_task(self, number: int) -> Task:
        """A generated task that is in no split, and that `task` and `reset` take. One number always gives the same."""
        raise EnvrigError(
            f"the arm generated needs a bridge that defines new_task(), and {type(self).__name__} does not."
        )

    def action_for(self, command: str) -> Action:
        """The action that an entry of `Observation.actions` stands for."""
        return Action.do(command)

    @classmethod
    def set_up(cls) -> str:
        """What `envrig setup` does, once for a machine. Returns what to tell the user."""
        return "This bridge needs no set-up."

    def aftercare(self) -> Callable[[], None] | None:
        """A function that pickles, and frees what an instance held if its process is killed before `close`."""
        return None

    def close(self) -> None:  # noqa: B027 (most environments hold nothing)
        """Release what the environment holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
