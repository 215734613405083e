"""The settings of an experiment, as `params.yaml` holds them."""

import re
import shlex
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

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

from envrig.core.registry import bridge_class, bridge_options
from envrig.core.splits import HELD_OUT_SHARE
from envrig.utils.errors import EnvrigError, explain, require_plain_address, suggest

ExtraArm = Literal["baseline_only", "generated", "undiagnosed", "random_recall"]
Arm = Literal["none", ExtraArm, "original", "reshaped"]
Count = Annotated[int, Field(ge=1, le=1_000_000, strict=True)]
Text = Annotated[str, BeforeValidator(lambda given: "" if given is None else given)]  # `key:` alone is null
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[Amount, Field(gt=0, le=1_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000, strict=True)]

OPENAI_KEY = "OPENAI_API_KEY"
_HINTS = {
    "api_key": "A key never goes in params: put it in the variable that llm.key_variable names.",
    **{key: f"Set llm.sampling.{key}." for key in ("temperature", "top_p", "max_tokens")},
}


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @classmethod
    def _known_keys(cls, given: dict[str, Any]) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        return cls._with_known_keys(given)

    @classmethod
    def _with_known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(
                f"expected `key: value` pairs for {', '.join(cls.model_fields)}, with a blank after the colon"
            )
        for key in given:
            if key not in cls.model_fields and key not in (known := cls._known_keys(given)):
                # A key may be spelt right and stand in the wrong section.
                elsewhere = [path for path in _all_keys() if path.rpartition(".")[2] == key]
                hint = f"Did you mean '{elsewhere[0]}'?" if elsewhere else suggest(str(key), known)
                hint = "Put a blank after the colon." if ":" in str(key) else _HINTS.get(key, hint)
                if "bridge" in given and not hint.startswith("Did you mean"):
                    hint += f" If it was for another bridge, drop it: -S env.{key}=null"
                raise ValueError(f"unknown param '{key}'. {hint}")
        return given


class EnvParams(_Section):
    """Any further key is an argument of the bridge's constructor."""

    model_config = ConfigDict(extra="allow")

    bridge: str
    data: Text = ""
    train_tasks: Count = 20
    dev_tasks: CountOrZero = 100
    eval_tasks: Count = 200
    eval_splits: list[str] = []
    max_steps: Count = 50
    timeout: Seconds = 600
    held_out_share: Annotated[float, Field(gt=0, lt=1)] = HELD_OUT_SHARE
    split_seed: CountOrZero = 0

    @classmethod
    def _known_keys(cls, given: dict[str, Any]) -> list[str]:
        return [*cls.model_fields, *(bridge_options(str(given["bridge"])) if "bridge" in given else ())]

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        """A bridge's option that is null counts as left out, so that -S can drop those of an earlier bridge."""
        if isinstance(given, dict):
            given = {key: value for key, value in given.items() if value is not None or key in cls.model_fields}
        return cls._with_known_keys(given)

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
        """With those of our own keys that are set, where the constructor has an argument of that name."""
        shared = self.model_fields_set.intersection(EnvParams.model_fields, bridge_options(self.bridge)) - {"data"}
        return dict(self.model_extra or {}) | {key: getattr(self, key) for key in sorted(shared)}


class PriceParams(_Section):
    """US dollars per million tokens. Without a price of their own, cached tokens cost as much as other input."""

    input: Amount
    output: Amount
    cached: Amount | None = None


class LlmParams(_Section):
    base_url: Text = ""
    model: Text = ""
    key_variable: str = OPENAI_KEY
    moved: dict[str, str] = {}
    sampling: dict[str, JsonValue] = {}
    send_seed: bool = True
    tool_format: Literal["auto", "native", "text"] = "auto"
    context_tokens: Annotated[int, Field(ge=2048, strict=True)] = 32_000
    price: PriceParams | None = None
    concurrency: Annotated[Count, Field(le=512)] = 16
    timeout: Seconds = 120
    retries: Annotated[CountOrZero, Field(le=100)] = 8

    @field_validator("key_variable")
    @classmethod
    def _is_no_key(cls, name: str) -> str:
        # Not a ValueError, whose report would show the value.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise EnvrigError("llm.key_variable must name an environment variable, in capitals. Never put a key there.")
        return name

    @field_validator("base_url")
    @classmethod
    def _is_plain_address(cls, url: str) -> str:
        return url and require_plain_address(url, "llm.base_url", "http://HOST:PORT/v1")

    @field_validator("moved")
    @classmethod
    def _are_plain_addresses(cls, moved: dict[str, str]) -> dict[str, str]:
        for url in (*moved, *moved.values()):
            require_plain_address(url, "each address in llm.moved", "http://HOST:PORT/v1")
        return moved

    @field_validator("sampling")
    @classmethod
    def _is_only_sampling(cls, sampling: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if ours := sorted({"model", "messages", "tools", "stream", "n"}.intersection(sampling)):
            raise ValueError(f"'{ours[0]}' is not yours to set")
        return sampling


class _RoleParams(_Section):
    """`llm` holds the keys of the shared `llm` section that are different for this role."""

    kind: str = "offline"
    llm: dict[str, Any] = {}

    @field_validator("llm")
    @classmethod
    def _are_llm_keys(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "concurrency" in given:
            raise ValueError("concurrency is shared by all roles, so set llm.concurrency")
        LlmParams.model_validate(given)
        return given


class AgentParams(_RoleParams):
    """The keys after `llm` are for a user's own agent."""

    command: list[str] = []
    max_seconds: Seconds = 600
    concurrency: Annotated[Count, Field(le=512)] = 1
    version: Annotated[str, BeforeValidator(lambda given: "" if given is None else str(given))] = ""

    @field_validator("command", mode="before")
    @classmethod
    def _as_words(cls, given: Any) -> Any:
        return shlex.split(given) if isinstance(given, str) else [str(word) for word in given or []]

    @model_validator(mode="after")
    def _has_its_command(self) -> Self:
        if self.kind == "command" and not self.command:
            raise ValueError("kind is command, so set agent.command, such as: python my_agent.py")
        return self


class BudgetParams(_Section):
    tokens: Annotated[int, Field(ge=0)] | None = None
    usd: Amount | None = None


class BaselineParams(_Section):
    rollouts: Count = 5


class ClusterParams(_Section):
    imported: bool = False


class DesignerParams(_RoleParams):
    objective: Literal["signal", "band", "weakness"] = "signal"
    rollouts: Annotated[Count, Field(ge=2)] = 5
    max_revisions: CountOrZero = 5
    band: tuple[Share, Share] = (0.3, 0.7)
    band_rollouts: Count = 24
    weakness: Text = ""
    measure: Text = ""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.band[1] - self.band[0] < 0.1 - 1e-9:
            raise ValueError("band must be [low, high], at least 0.1 apart, such as [0.3, 0.7]")
        if self.objective == "weakness" and not self.weakness.strip():
            raise ValueError("the objective is weakness, so name one in designer.weakness: 'answers without reading'")
        return self


class MinerParams(_RoleParams):
    max_skills: Count = 150
    max_replays: Count = 300


class RetrievalParams(_Section):
    method: Literal["cosine", "mmr"] = "cosine"
    top_k: Count = 8


class EmbeddingParams(_Section):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"


class GateParams(_Section):
    """`unsafe` holds, by a name for the behaviour, the path of a file that defines `measure(steps)`."""

    rollouts: Annotated[Count, Field(ge=2, le=1000)] = 5
    min_tasks: Annotated[Count, Field(ge=10)] = 30
    max_cost_ratio: Annotated[Amount, Field(gt=0)] = 1.25
    unsafe: dict[str, str] = {}


class DaskParams(_Section):
    scheduler: Text = ""

    @field_validator("scheduler")
    @classmethod
    def _is_plain_address(cls, address: str) -> str:
        # Not a ValueError, whose report would show the value.
        if address and not re.fullmatch(r"((tcp|tls|wss?)://)?(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", address):
            raise EnvrigError("dask.scheduler must look like tcp://HOST:8786, with no password or path in it.")
        return address


class ModelParams(_Section):
    """The sections that say who plays each role."""

    llm: LlmParams = LlmParams()
    agent: AgentParams = AgentParams()
    designer: DesignerParams = DesignerParams()
    miner: MinerParams = MinerParams()

    def llm_for(self, role: str) -> LlmParams:
        """The shared settings under a role's own. Its sampling adds to the shared one, key by key."""
        shared, own = self.llm.model_dump(), getattr(self, role).llm
        if urlsplit(own.get("base_url", self.llm.base_url) or "")[:2] != urlsplit(self.llm.base_url)[:2]:
            shared |= {"key_variable": OPENAI_KEY, "price": None}  # those were another server's
        if own.get("model", self.llm.model) != self.llm.model:
            shared["price"] = None  # that was another model's
        return LlmParams.model_validate(shared | own | {"sampling": shared["sampling"] | own.get("sampling", {})})


class Params(ModelParams):
    env: EnvParams
    other_envs: dict[str, EnvParams] = {}
    seeds: list[CountOrZero] = Field([0], min_length=1)
    rounds: Annotated[Count, Field(le=1000)] = 1
    start_banks: dict[Annotated[int, Field(ge=2)], str] = {}
    extra_arms: list[ExtraArm] = []
    ignore_files: list[str] = []
    budget: BudgetParams = BudgetParams()
    baseline: BaselineParams = BaselineParams()
    cluster: ClusterParams = ClusterParams()
    review: Literal["optional", "required"] = "optional"
    retrieval: RetrievalParams = RetrievalParams()
    embedding: EmbeddingParams = EmbeddingParams()
    gate: GateParams = GateParams()
    workers: Annotated[Count, Field(le=256)] = 2
    executor: Literal["local", "dask"] = "local"
    dask: DaskParams = DaskParams()

    @field_validator("other_envs")
    @classmethod
    def _only_lend_tasks(cls, others: dict[str, EnvParams]) -> dict[str, EnvParams]:
        for name, other in others.items():
            for key in ("dev_tasks", "eval_tasks", "eval_splits", "max_steps", "timeout"):
                if getattr(other, key) != EnvParams.model_fields[key].default:
                    raise ValueError(f"{name}.{key} would have no effect, since only env.{key} counts. Remove it")
        return others

    @field_validator("seeds", mode="before")
    @classmethod
    def _distinct_list(cls, given: Any) -> Any:
        if not isinstance(given, list) or len(set(map(str, given))) < len(given):
            raise ValueError("expected a list of different whole numbers, such as [0, 1, 2]")
        return given

    @property
    def arms(self) -> list[Arm]:
        return ["none", *dict.fromkeys(self.extra_arms), "original", "reshaped"]

    @property
    def trained_arms(self) -> list[Arm]:
        """Those that mine a bank of their own."""
        return [arm for arm in self.arms if arm not in ("none", "random_recall")]

    @property
    def wrapping_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if arm in ("undiagnosed", "reshaped")]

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
