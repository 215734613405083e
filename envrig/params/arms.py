"""The arms of an experiment, as data. Every stage and the report go by these fields, and by no list of names."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from envrig.params.roles import AgentParams, MinerParams
from envrig.params.section import Section, Text
from envrig.utils.errors import suggest

# The three that every experiment has, and that the headline compares.
NO_SKILLS, CONTROL, RESHAPED = "none", "original", "reshaped"


class Arm(Section):
    """An agent, where its training episodes come from, and who learns from them."""

    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
    """Lower-case letters, digits and `_`."""
    description: Text = ""
    """Follows the name in the report."""
    episodes: Literal["none", "baseline", "original", "generated", "wrapped"] = "none"
    """What it mines: the `baseline` alone, or with rollouts of `original`, `generated` or `wrapped` tasks."""
    diagnosed: bool = True
    """Whether the designer of its wrappers sees the clusters."""
    learner: Literal["miner", "gepa"] = "miner"
    """`gepa` evolves one skill with the miner's model, on rollouts of its own. It needs the extra `gepa`."""
    miner: MinerParams | None = None
    """The keys of `miner` that differ for this arm."""
    skills_from: str | None = None
    """The arm whose bank it is scored with, where it mines none."""
    retrieval: Literal["nearest", "random"] = "nearest"
    """Which skills it gets for a task."""
    agent: AgentParams | None = None
    """The keys of `agent` that differ for this arm, where it mines nothing."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.mines and (self.agent or self.skills_from):
            raise ValueError(f"{self.name} mines its own bank, so it takes no agent or skills_from. Drop episodes")
        if self.miner and not self.mines:
            raise ValueError(f"{self.name} has a miner, so say what that reads, such as episodes: wrapped")
        if self.learner == "gepa" and self.episodes not in ("baseline", "wrapped"):
            raise ValueError(f"GEPA plays for itself, so {self.name} needs episodes: baseline, or episodes: wrapped")
        if not self.diagnosed and self.episodes != "wrapped":
            raise ValueError(f"diagnosed would have no effect on {self.name}, whose episodes are not wrapped")
        if self.retrieval == "random" and not self.bank:
            raise ValueError(f"{self.name} has no skills to retrieve. Set episodes or skills_from")
        return self

    @property
    def mines(self) -> bool:
        return self.episodes != "none"

    @property
    def bank(self) -> str | None:
        """The arm whose skills it is scored with."""
        return self.name if self.mines else self.skills_from


BUILT_IN = {
    arm.name: arm
    for arm in (
        Arm(name=NO_SKILLS, description="has no skills"),
        Arm(name="baseline_only", episodes="baseline", description="has skills from the first rollouts alone"),
        Arm(name="generated", episodes="generated", description="has skills from newly generated tasks"),
        Arm(
            name="undiagnosed",
            episodes="wrapped",
            diagnosed=False,
            description="has skills from wrappers that were designed without a diagnosis",
        ),
        Arm(
            name="random_recall",
            skills_from=RESHAPED,
            retrieval="random",
            description="has the reshaped skills, but is given random ones and not the nearest",
        ),
        Arm(name="gepa", episodes="baseline", learner="gepa", description="has GEPA's prompt, from unwrapped tasks"),
        Arm(
            name="gepa_wrapped", episodes="wrapped", learner="gepa", description="has GEPA's prompt, from wrapped tasks"
        ),
        Arm(
            name=CONTROL,
            episodes="original",
            description="is the control, with skills from the unwrapped tasks at the same cost",
        ),
        Arm(name=RESHAPED, episodes="wrapped", description="has skills from the wrapped tasks"),
    )
}


def arms_with(extra: Iterable[Any]) -> dict[str, Arm]:
    """All arms by name, for `extra_arms` as params.yaml or a store has it. Raises ValueError."""
    optional = [name for name in BUILT_IN if name not in (NO_SKILLS, CONTROL, RESHAPED)]
    arms = {NO_SKILLS: BUILT_IN[NO_SKILLS]}
    for given in extra:
        if isinstance(given, str) and given not in optional:
            raise ValueError(f"unknown arm '{given}'. {suggest(given, optional)} Define your own as {{name: ...}}")
        arm = BUILT_IN[given] if isinstance(given, str) else Arm.model_validate(given)
        if not isinstance(given, str) and arm.name in (*arms, *BUILT_IN, "logs"):
            raise ValueError(f"the name '{arm.name}' is taken. Pick another")
        arms[arm.name] = arm
    arms |= {name: BUILT_IN[name] for name in (CONTROL, RESHAPED)}
    mining = [name for name, arm in arms.items() if arm.mines]
    for arm in arms.values():
        if arm.skills_from and arm.skills_from not in mining:
            raise ValueError(f"{arm.name} takes skills from an arm that mines none. {suggest(arm.skills_from, mining)}")
    return arms
