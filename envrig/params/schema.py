"""The schema of params.yaml. The text under each field goes into docs/reference/params.md."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from envrig.core.registry import bridge_class, bridge_options
from envrig.core.splits import HELD_OUT_SHARE
from envrig.params.arms import Arm, arms_with
from envrig.params.roles import AgentParams, DesignerParams, LlmParams, MinerParams, ModelUserParams
from envrig.params.section import Amount, Count, CountOrZero, Seconds, Section, Text
from envrig.utils.errors import EnvrigError, explain


class EnvParams(Section):
    """Any further key is an argument of the bridge's constructor."""

    model_config = ConfigDict(extra="allow")

    bridge: str
    """An installed bridge, or `module:name`."""
    data: Text = ""
    """A path for the bridge, relative to the experiment folder."""
    train_tasks: Count = 20
    """The most tasks that a seed learns from."""
    dev_tasks: CountOrZero = 100
    """The most to tune on, from the rest of the training split."""
    eval_tasks: Count = 200
    """The most to score, per split."""
    eval_splits: list[str] = []
    """Empty scores the held-out splits. Use `[dev]` while you tune."""
    max_steps: Count = 50
    """Per episode."""
    timeout: Seconds = 600
    """Seconds after which a call into the environment counts as hung."""
    held_out_share: Annotated[float, Field(gt=0, lt=1)] = HELD_OUT_SHARE
    """Of the tasks, where the bridge names no splits."""
    split_seed: CountOrZero = 0
    """Draws those held-out tasks."""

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


class BudgetParams(Section):
    tokens: Annotated[int, Field(ge=0)] | None = None
    """For all that this folder ever pays. Raise it to resume."""
    usd: Amount | None = None
    """The same in dollars. It needs `llm.price`, unless the model has a known list price."""


class BaselineParams(Section):
    rollouts: Count = 5
    """Per training task."""


class ClusterParams(Section):
    imported: bool = False
    """Whether flaws in imported logs join the clusters, and steer the designer."""


class RetrievalParams(Section):
    method: Literal["cosine", "mmr"] = "cosine"
    """`cosine` takes the nearest skills, and `mmr` more varied ones."""
    top_k: Count = 8
    """Skills of each kind, per task, from a bank that is not given whole."""
    whole_bank_tokens: CountOrZero = 4000
    """A bank of up to this size is given whole."""


class EmbeddingParams(Section):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A hub name or a folder."""


class GateParams(Section):
    rollouts: Annotated[Count, Field(ge=2, le=1000)] = 5
    """Per dev task and bank, each with its own seed, for `promote` and `audit`."""
    min_tasks: Annotated[Count, Field(ge=10)] = 30
    """With fewer dev tasks, the gate does not decide."""
    max_cost_ratio: Annotated[Amount, Field(gt=0)] = 1.25
    """Of an episode's tokens, or else steps, to those under the current bank."""
    unsafe: dict[str, str] = {}
    """Behaviours that must not rise: `{name: file.py}`, each file with `measure(steps)`."""


class DaskParams(Section):
    scheduler: Text = ""
    """Such as `tcp://HOST:8786`. Empty starts a cluster on this machine."""

    @field_validator("scheduler")
    @classmethod
    def _is_plain_address(cls, address: str) -> str:
        # Not a ValueError, whose report would show the value.
        if address and not re.fullmatch(r"((tcp|tls|wss?)://)?(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", address):
            raise EnvrigError("dask.scheduler must look like tcp://HOST:8786, with no password or path in it.")
        return address


class Params(Section):
    llm: LlmParams = LlmParams()
    agent: AgentParams = AgentParams()
    designer: DesignerParams = DesignerParams()
    miner: MinerParams = MinerParams()
    user: ModelUserParams = ModelUserParams()
    judge: ModelUserParams = ModelUserParams()
    env: EnvParams
    other_envs: dict[str, EnvParams] = {}
    """For Chains across bridges, such as `{puzzles: {bridge: toy24}}`."""
    seeds: list[CountOrZero] = Field([0], min_length=1)
    """Each one repeats the whole experiment, on its own training tasks."""
    rounds: Annotated[Count, Field(le=1000)] = 1
    """Each further one designs against what the agent still fails with its skills."""
    stop_early: bool = True
    """Whether to stop after a later round in which no arm won a new task, or more of its baseline."""
    start_banks: dict[Annotated[int, Field(ge=2)], str] = {}
    """By round, a folder of skills that `reshaped` starts from in place of its last bank."""
    extra_arms: list[str | Arm] = []
    """Any of `baseline_only`, `generated`, `undiagnosed`, `random_recall`, `gepa`, `gepa_wrapped`, or your own."""
    ignore_files: list[str] = []
    """Patterns of local files that your code reads, but whose edits change no result."""
    budget: BudgetParams = BudgetParams()
    baseline: BaselineParams = BaselineParams()
    cluster: ClusterParams = ClusterParams()
    review: Literal["optional", "required"] = "optional"
    """`required` mines only the wrappers that `envrig review` has approved."""
    retrieval: RetrievalParams = RetrievalParams()
    embedding: EmbeddingParams = EmbeddingParams()
    gate: GateParams = GateParams()
    workers: Annotated[Count, Field(le=256)] = 2
    """Processes. Never changes a result."""
    executor: Literal["local", "dask"] = "local"
    """Where the workers run. Never changes a result."""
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

    @field_validator("extra_arms", mode="before")
    @classmethod
    def _are_arms(cls, given: Any) -> Any:
        if not isinstance(given, list):
            raise ValueError("expected a list, such as [baseline_only]")
        arms_with(given)
        return given

    @property
    def arms(self) -> dict[str, Arm]:
        return arms_with(self.extra_arms)

    def role_params(self, name: str, arm: str | None = None) -> Any:
        """A role's section, under the keys that an arm sets for itself."""
        own = getattr(self.arms[arm], name, None) if arm else None
        changes = {key: getattr(own, key) for key in own.model_fields_set} if own else {}
        return getattr(self, name).model_copy(update=changes)

    def llm_for(self, name: str, arm: str | None = None) -> LlmParams:
        """The shared settings, under the role's and then the arm's."""
        llm = self.llm.with_overrides(getattr(self, name).llm)
        return llm.with_overrides(self.role_params(name, arm).llm) if arm else llm

    def test_rollouts(self, arm: str) -> int:
        """The offline miner has tested by replays what the offline agent would do with its skills."""
        miner = self.role_params("miner", arm)
        return 0 if self.agent.kind == miner.kind == "offline" else int(miner.test_rollouts)

    @property
    def mining_plays(self) -> bool:
        """Whether the agent takes part in the stage `mine`."""
        return any(self.test_rollouts(arm) or self.arms[arm].learner == "gepa" for arm in self.trained_arms)

    def without_roles(self, *kept: str) -> Self:
        """For work in which the other roles take no part, so that their code need not load."""
        sections = {"agent": AgentParams(), "designer": DesignerParams(), "miner": MinerParams(), "extra_arms": []}
        return self.model_copy(update={name: section for name, section in sections.items() if name not in kept})

    @property
    def trained_arms(self) -> list[str]:
        return [name for name, arm in self.arms.items() if arm.mines]

    @property
    def wrapping_arms(self) -> list[str]:
        return [name for name, arm in self.arms.items() if arm.episodes == "wrapped"]

    @classmethod
    def checked(cls, given: Any, source: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise EnvrigError(f"{source}: {explain(error)}") from error


Section.ALL_KEYS += [
    path
    for name, field in Params.model_fields.items()
    for path in (name, *(f"{name}.{key}" for key in getattr(field.annotation, "model_fields", ())))
]
