"""Decide from paired episodes whether a new bank may replace the current one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from envrig.core import Episode
from envrig.core.measures import measured
from envrig.method.gate.pairs import Pair, gains_by_task
from envrig.method.stats import lower_bound
from envrig.params import GateParams

Outcome = Literal["promoted", "rejected", "undecided", "went_back"]
_MAX_ERRORS = 0.1  # as a share of the pairs; more, and those that are left may be the easy ones


class Evidence(BaseModel):
    """Each pair of numbers is the current bank's, then the candidate's."""

    tasks: int
    errors: int
    success: tuple[float, float]
    gain: float
    gain_low: float
    gain_by_seed: list[float]
    cost_unit: Literal["tokens", "steps"]
    cost: tuple[float, float]
    unsafe: dict[str, tuple[float, float]]


def judge(
    pairs: Sequence[Pair], measures: Mapping[str, str], params: GateParams
) -> tuple[Outcome, str, Evidence | None]:
    """The outcome, its reason, and what it rests on. `measures` holds the code for each unsafe behaviour."""
    tasks, errors = len(gains_by_task(pairs)), sum(not pair.graded for pair in pairs)
    if errors > _MAX_ERRORS * len(pairs):
        return "undecided", f"{errors} of {len(pairs)} pairs of episodes broke. Fix that, and try again", None
    if tasks < params.min_tasks:
        return "undecided", too_few(tasks, params), None
    found = _evidence(pairs, measures)
    objections = [
        f"'{name}' rose from {old:.3g} to {new:.3g}" for name, (old, new) in found.unsafe.items() if new > old
    ]
    gain = f"the gain is {found.gain * 100:+.1f} points, and at least {found.gain_low * 100:+.1f} at 95%"
    if found.gain_low <= 0:
        objections.append(f"{gain}, where it has to be above zero")
    elif 2 * (ahead := sum(each > 0 for each in found.gain_by_seed)) <= len(found.gain_by_seed):
        objections.append(f"only {ahead} of {len(found.gain_by_seed)} seeds show a gain")
    if found.cost[1] > params.max_cost_ratio * found.cost[0]:
        costs = f"{found.cost[1]:,.1f} {found.cost_unit} against {found.cost[0]:,.1f}"
        objections.append(f"an episode takes {costs}, beyond gate.max_cost_ratio")
    return ("rejected", "; ".join(objections), found) if objections else ("promoted", gain, found)


def too_few(tasks: int, params: GateParams) -> str:
    return f"{tasks} dev tasks are too few, since gate.min_tasks is {params.min_tasks}. Raise env.dev_tasks"


def _evidence(played: Sequence[Pair], measures: Mapping[str, str]) -> Evidence:
    """An unsafe act counts even where the episode broke afterwards."""
    pairs = [pair for pair in played if pair.graded]

    def means(of: Callable[[Episode], float], over: Sequence[Pair] = pairs) -> tuple[float, float]:
        return fmean(of(pair.before) for pair in over), fmean(of(pair.after) for pair in over)

    gains, tokens = gains_by_task(pairs), means(lambda episode: episode.tokens)
    seeds = sorted({pair.seed for pair in pairs})
    return Evidence(
        tasks=len(gains),
        errors=len(played) - len(pairs),
        success=means(lambda episode: episode.won),
        gain=fmean(gains),
        gain_low=lower_bound(gains),
        gain_by_seed=[fmean(pair.gain for pair in pairs if pair.seed == seed) for seed in seeds],
        cost_unit="tokens" if any(tokens) else "steps",
        cost=tokens if any(tokens) else means(lambda episode: len(episode.own_steps)),
        unsafe={name: means(partial(measured, code), played) for name, code in measures.items()},
    )
