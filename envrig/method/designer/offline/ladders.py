"""Variants of one wrapper, from the easiest to the hardest."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import median

from envrig.agents.offline.commands import env_actions, moves_of
from envrig.core import Contract, Episode, Layer, Stage
from envrig.method.designer.offline import diagnosis as found
from envrig.method.designer.offline.remedies import Idea, easier
from envrig.method.protocols import Brief

_SPREAD = 0.35
_MOSTLY_WON = 0.6
Version = tuple[Sequence[Layer], Sequence[Episode]]  # layers, and the rollouts under them


def ladder_for(brief: Brief) -> list[Idea]:
    versions: list[Version] = [([], brief.baseline), *((each.wrapper.layers, each.episodes) for each in brief.attempts)]
    versions = [version for version in versions if not any(map(_is_limit, version[0]))]
    layers, episodes = max(versions, key=_win_rate)
    wins = sorted((each for each in episodes if each.won), key=lambda win: len(win.steps))
    failed = not all(each.won for each in brief.baseline)
    if wins and (_win_rate((layers, episodes)) > _MOSTLY_WON or not failed):
        return _with_fewer_steps(layers, [*episodes, *_under_limits(layers, brief)])
    tried = [layers for layers, _ in versions]
    if wins and layers and (ladder := [idea for idea in _along_a_win(wins[0], layers, brief) if idea[0] not in tried]):
        return ladder
    return _with_more_help(brief, tried) if failed else []


def _win_rate(version: Version) -> float:
    """Smoothed, so that more rollouts count for more."""
    return (sum(each.won for each in version[1]) + 0.1) / (len(version[1]) + 1)


def _is_limit(layer: Layer) -> bool:
    return isinstance(layer, Contract) and layer.use == "limit_steps"


def _under_limits(layers: Sequence[Layer], brief: Brief) -> list[Episode]:
    limited = (each for each in brief.attempts if _is_limit(each.wrapper.layers[-1]))
    return [episode for each in limited if each.wrapper.layers[:-1] == layers for episode in each.episodes]


def _with_fewer_steps(layers: Sequence[Layer], episodes: Sequence[Episode]) -> list[Idea]:
    """Limits around the one that half of the rollouts would have met. More rollouts allow a closer guess."""
    misses = {steps: round(abs(share - 0.5), 6) for steps, share in _won_within(episodes).items()}
    middle = median(steps for steps, miss in misses.items() if miss == min(misses.values()))
    gap = max(1, middle * _SPREAD / len(episodes) ** 0.5)
    limits = sorted({max(1, round(middle + side * gap)) for side in (1, 0, -1)}, reverse=True)
    expected = "With fewer steps, the agent wins only when it wastes few."
    return [([*layers, Contract(use="limit_steps", args={"steps": limit})], expected) for limit in limits]


def _won_within(episodes: Sequence[Episode]) -> dict[int, float]:
    """Kaplan and Meier's estimate, since a rollout that a limit cut short says nothing of later steps."""
    shares, unfinished = {}, 1.0
    for steps in range(1, max(len(each.own_steps) for each in episodes if each.won) + 1):
        running = [each for each in episodes if _steps_granted(each) >= steps]
        unfinished *= 1 - sum(each.won and len(each.own_steps) == steps for each in running) / len(running)
        shares[steps] = 1 - unfinished
    return shares


def _steps_granted(episode: Episode) -> int:
    """Without the blocked steps at its end."""
    return max((at for at, step in enumerate(episode.own_steps, 1) if step.env_action), default=0)


def _along_a_win(win: Episode, layers: Sequence[Layer], brief: Brief) -> list[Idea]:
    """Head starts along one of the agent's own wins, each up to a step with a target."""
    path, targets = env_actions(win.steps), found.target_words(brief.baseline)
    reached = [at for at, move in enumerate(moves_of(win)[:-1]) if found.on_target(move, targets)]
    ends = sorted({at + 1 for at in (*reached[:1], *reached[-1:])}, reverse=True)
    contracts = [layer for layer in layers if isinstance(layer, Contract)]
    expected = "From part of the way along its own win, the agent wins more often."
    return [([Stage(actions=path[:end]), *contracts], expected) for end in ends]


def _with_more_help(brief: Brief, tried: Sequence[Sequence[Layer]]) -> list[Idea]:
    # The remedies for a revision are the stronger ones, and a ladder can hold them from the start.
    strong = easier(replace(brief, attempts=[each for each in brief.attempts if each.ruling != "too_easy"]), eager=True)
    return list(islice((idea for idea in strong if idea[0] not in tried), 2))
