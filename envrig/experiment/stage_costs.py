"""What each stage costs, given what a rollout and each question to a model cost."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from envrig.experiment import layout
from envrig.params import RESHAPED, Params
from envrig.runner.budget import Spent

UNKNOWN = math.nan  # every sum that holds it is unknown too


@dataclass(frozen=True)
class Cost:
    """`seconds` are those that it takes with nothing beside it."""

    rollouts: float = 0
    seconds: float = 0
    spent: Spent = field(default_factory=Spent)

    @property
    def tokens(self) -> float:
        return self.spent.tokens

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.rollouts + other.rollouts, self.seconds + other.seconds, self.spent + other.spent)

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.rollouts * times, self.seconds * times, self.spent * times) if times else Cost()

    def larger(self, times: float) -> "Cost":
        """As many rollouts, each at so many times the cost."""
        return replace(self * times, rollouts=self.rollouts)


@dataclass(frozen=True)
class Units:
    """The costs that a run's are multiples of.

    Attributes:
        rollout: Of a bare task without skills.
        wrapped_rollout: Under a wrapper.
        skilled: With skills.
        scoring: A rollout of each arm that has an agent of its own.
        share_wrapped: Of the training tasks. The next four are for each such task.
        mining: By arm, the miner's calls for each training task.
    """

    rollout: Cost = Cost(1)
    wrapped_rollout: Cost = Cost(1)
    skilled: Cost = Cost(1)
    scoring: Mapping[str, Cost] = field(default_factory=dict)
    share_wrapped: float = 0.5
    trials: float = 5
    diagnosing: Cost = Cost()
    designing: Cost = Cost()
    revising: Cost = Cost()
    mining: Mapping[str, Cost] = field(default_factory=dict)


def stage_costs(params: Params, units: Units, training: int, scored: int) -> dict[str, Cost]:
    arms, wrapped, rollout = params.arms.values(), training * units.share_wrapped, units.rollout
    generate = units.designing * wrapped
    validate = (units.wrapped_rollout * units.trials + units.revising) * wrapped
    # The control matches the wrappers in tokens, or in rollouts where there are none.
    control = rollout * ((generate + validate).tokens / rollout.tokens if rollout.tokens > 0 else validate.rollouts)
    mining = {
        arm: (units.mining.get(arm, Cost()) + units.skilled * params.test_rollouts(arm)) * training
        for arm in params.trained_arms
    }
    for arm in arms:
        if arm.learner == "gepa":  # it gets what reshaped has spent, less its own wrappers
            mining[arm.name] = mining[RESHAPED] + control * (arm.episodes != "wrapped")
    scoring: defaultdict[bool, Cost] = defaultdict(Cost)
    for arm in arms:
        scoring[bool(arm.bank)] += units.scoring.get(arm.name, units.skilled if arm.bank else rollout) * scored
    per_seed = {
        "baseline": rollout * (training * params.baseline.rollouts),
        "cluster": units.diagnosing * wrapped,
        "generate": generate * len(params.wrapping_arms),
        "validate": validate * len(params.wrapping_arms),
        "control": control * sum(arm.episodes in ("original", "generated") for arm in arms),
        "mine": sum(mining.values(), Cost()),
        "evaluate": scoring[True],
    }
    if params.rounds > 1:
        # Each arm is then observed on its own, and skills lengthen the agent's prompts.
        unskilled = sum((per_seed[name] for name in ("validate", "control")), per_seed["baseline"] * len(mining))
        longer = units.skilled.tokens / rollout.tokens if rollout.tokens > 0 else 1
        rest = (per_seed[name] for name in ("cluster", "generate", "mine", "evaluate"))
        per_seed["rounds"] = sum(rest, unskilled.larger(longer)) * (params.rounds - 1)
    per_seed["evaluate"] += scoring[False]
    return {stage: work * len(params.seeds) for stage, work in per_seed.items()}


def rollouts_left(params: Params, stage: str, number: int, training: int, scored: int) -> float:
    """About how many there are from the start of this stage to the run's end."""
    costs = stage_costs(params, Units(), training, scored)
    in_this_round = sum(costs[name].rollouts for name in layout.PAYING_STAGES[layout.PAYING_STAGES.index(stage) :])
    later = costs["rounds"].rollouts / (params.rounds - 1) if params.rounds > 1 else 0
    return in_this_round + later * (params.rounds - number)
