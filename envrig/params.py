"""The settings of an experiment, as `params.yaml` holds them."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from envrig.errors import EnvrigError, explain, suggest
from envrig.plugins import bridge_class, bridge_options

Count = Annotated[int, Field(ge=1, le=1_000_000, strict=True)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000, strict=True)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @classmethod
    def _known_keys(cls, given: dict[str, Any]) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("expected lines of the form `key: value`, with a blank after the colon")
        for key in given:
            if key not in cls.model_fields and key not in (known := cls._known_keys(given)):
                # A key may be spelt right and stand in the wrong section.
                elsewhere = [path for path in _all_keys() if path.rpartition(".")[2] == key]
                hint = f"Did you mean '{elsewhere[0]}'?" if elsewhere else suggest(str(key), known)
                raise ValueError(f"unknown param '{key}'. {hint}")
        return given


class EnvParams(_Section):
    """Any further key is an argument of the bridge's constructor."""

    model_config = ConfigDict(extra="allow")

    bridge: str
    data: str | None = None
    train_tasks: Count = 30
    dev_tasks: CountOrZero = 100
    eval_tasks: Count = 200
    eval_splits: list[str] = []
    max_steps: Count = 50

    @classmethod
    def _known_keys(cls, given: dict[str, Any]) -> list[str]:
        return [*cls.model_fields, *(bridge_options(str(given["bridge"])) if "bridge" in given else ())]

    @field_validator("bridge")
    @classmethod
    def _installed(cls, bridge: str) -> str:
        bridge_class(bridge)
        return bridge

    @field_validator("eval_splits", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return [given] if given and isinstance(given, str) else given or []

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class AgentParams(_Section):
    kind: str = "offline"


class BaselineParams(_Section):
    rollouts: Count = 5


class DesignerParams(_Section):
    kind: str = "offline"
    objective: Literal["signal"] = "signal"
    rollouts: Annotated[Count, Field(ge=2)] = 5
    max_revisions: CountOrZero = 5


class MinerParams(_Section):
    kind: str = "offline"
    max_skills: Count = 150
    max_replays: Count = 300


class RetrievalParams(_Section):
    top_k: Count = 8


class EmbeddingParams(_Section):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"


class Params(_Section):
    env: EnvParams
    seeds: list[CountOrZero] = Field([0], min_length=1)
    agent: AgentParams = AgentParams()
    baseline: BaselineParams = BaselineParams()
    designer: DesignerParams = DesignerParams()
    miner: MinerParams = MinerParams()
    retrieval: RetrievalParams = RetrievalParams()
    embedding: EmbeddingParams = EmbeddingParams()
    workers: Annotated[Count, Field(le=256)] = 2

    @field_validator("seeds", mode="before")
    @classmethod
    def _distinct_list(cls, given: Any) -> Any:
        if not isinstance(given, list) or len(set(map(str, given))) < len(given):
            raise ValueError("expected a list of different whole numbers, such as [0, 1, 2]")
        return given

    @classmethod
    def checked(cls, given: Any, source: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise EnvrigError(f"{source}: {explain(error)}") from error


def _all_keys() -> Iterator[str]:
    for name, field in Params.model_fields.items():
        inner = getattr(field.annotation, "model_fields", ())
        yield from (name, *(f"{name}.{key}" for key in inner))
