"""Layers and wrappers as plain data. Building, saving or loading one runs nothing."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

from envrig.core.interface import Action
from envrig.core.library import RULES, ready_code
from envrig.utils.errors import EnvrigError
from envrig.utils.textfiles import explain_json, read_text

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1_000_000


class _Data(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Stage(_Data):
    """Replays actions after reset, so that the agent starts elsewhere. They cost the agent no steps."""

    kind: Literal["stage"] = "stage"
    actions: list[
        Annotated[Action, BeforeValidator(lambda given: Action.do(given) if isinstance(given, str) else given)]
    ] = Field(max_length=1000)


class Contract(_Data):
    """Sandboxed code that defines any of `filter_action`, `modify_transition` and `filter_observation`.

    Attributes:
        use: In place of `code`, the name of a ready Contract.
        args: Its arguments.
    """

    kind: Literal["contract"] = "contract"
    code: str | None = None
    use: str | None = None
    args: dict[str, JsonValue] | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.code is None) == (self.use is None) or (self.args and self.code is not None):
            raise ValueError("a contract has either code, or use with its args")
        _ = self.source
        return self

    @property
    def source(self) -> str:
        return self.code or "" if self.use is None else ready_code(self.use, self.args or {})

    @property
    def is_rule(self) -> bool:
        """Whether it is a ready Contract that only forbids calls, as a live agent's operator might."""
        return self.use in RULES


class Chain(_Data):
    """Adds a task that starts when the one inside it ends. Both must pass, within one step budget.

    Attributes:
        task_id: The further task.
        env: The name of the environment that has it, if that is not the wrapped one.
    """

    kind: Literal["chain"] = "chain"
    task_id: str
    env: str | None = None


Layer = Annotated[Stage | Contract | Chain, Field(discriminator="kind")]


class Wrapper(_Data):
    """A task and a stack of layers, innermost first, with the weakness that they target.

    Attributes:
        measure: Sandboxed code whose `measure(steps)` says how much of the weakness an episode shows.
        harder: It was made to hinder the agent, so a Guard refuses it.
    """

    version: int = FORMAT_VERSION
    task_id: str | None = None
    weakness: str = ""
    expected: str = ""
    layers: list[Layer] = Field(max_length=32)
    measure: str | None = None
    harder: bool = Field(default=False, exclude_if=lambda harder: not harder)

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(f"this envrig reads version {FORMAT_VERSION}; upgrade it to read a newer file")
        return version

    def save(self, path: str | PathLike[str]) -> None:
        """Write the wrapper as JSON."""
        Path(path).write_text(self.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a wrapper file: UTF-8 JSON of at most 1 MB."""
        text = read_text(Path(path), MAX_FILE_BYTES)
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise EnvrigError(f"{path} is not a valid wrapper file: {explain_json(error, text)}") from error


@dataclass(frozen=True)
class Variant:
    """How a trainer is to play the entry at `index` of its pool."""

    index: int
    wrapper: Wrapper
    max_steps: int
