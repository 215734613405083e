"""Learn from wins what to do when, for tasks whose goal does not settle the steps."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from envrig.agents.offline.commands import Command, moves_of, parse
from envrig.agents.offline.habits import HABITS, Habits, Situation, abstractions
from envrig.core import Episode, Skill

_MIN_WINS = 3
_MIN_TASKS_FOR_A_CUE = 2
_L2_PENALTY = 0.1
_MAX_READINGS, _MAX_CANDIDATES, _FOLDS = 2, 12, 3
_MAX_ADVICE = 12

Cue = tuple[str, str]
Choice = tuple[list[set[Cue]], int]  # the cues of each listed command, and which one was taken


@dataclass(frozen=True)
class Demonstration:
    """A win, and the replies that commands without effect would have got along it."""

    win: Episode
    replies: dict[str, str]


def habit_skills(demos: Sequence[Demonstration]) -> list[Skill]:
    if len(demos) < _MIN_WINS:
        return []
    readings = _worth_reading(demos)
    fitted = _fit([list(_choices(demo, readings)) for demo in demos])
    weights: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for (what, when), weight in fitted.items():
        if round(weight, 2):
            weights[what][when] = round(weight, 2)
    if not weights:
        return []
    strongest = sorted((-weight, what, when) for what in weights for when, weight in weights[what].items())
    one_each = {what: when for _, what, when in reversed(strongest)}
    advice = [f"Do {what} {when}." for strength, what, when in strongest if strength < 0 and one_each[what] == when]
    content = " ".join([*(f"Early on, do {each}." for each in readings), *advice[:_MAX_ADVICE]])
    data = Habits(readings=readings, weights=weights).model_dump()
    sources = tuple(demo.win.id for demo in demos)
    return [Skill("What to do when", demos[0].win.goal, content, HABITS, data, len(demos), sources)]


def _worth_reading(demos: Sequence[Demonstration]) -> list[str]:
    """The commands whose replies help to predict the steps of wins that were not fitted to.

    No verifier asks for them, so cutting a win down removes them.
    """
    replies: defaultdict[str, list[str]] = defaultdict(list)
    for demo in demos:
        for shape, reply in {parse(text).shape: reply for text, reply in demo.replies.items()}.items():
            replies[shape].append(reply)
    informative = [shape for shape, seen in replies.items() if 2 * len(seen) > len(demos) and len(set(seen)) > 1]
    candidates = sorted(informative, key=lambda shape: (-len(set(replies[shape])), shape))[:_MAX_CANDIDATES]
    chosen: list[str] = []
    for _ in range(_MAX_READINGS if candidates else 0):
        options = [chosen, *([*chosen, shape] for shape in candidates if shape not in chosen)]
        best = min(options, key=lambda readings: round(_cross_validated_loss(demos, readings) + len(readings), 3))
        if best is chosen:
            break
        chosen = best
    return chosen


def _cross_validated_loss(demos: Sequence[Demonstration], readings: Sequence[str]) -> float:
    by_task, total = [list(_choices(demo, readings, key_steps_only=True)) for demo in demos], 0.0
    for fold in range(_FOLDS):
        weights = _fit([choices for at, choices in enumerate(by_task) if at % _FOLDS != fold])
        for options, taken in (choice for choices in by_task[fold::_FOLDS] for choice in choices):
            scores = np.array([sum(weights[cue] for cue in sorted(cues & weights.keys())) for cues in options])
            total += np.logaddexp.reduce(scores) - scores[taken]
    return total


def _choices(demo: Demonstration, readings: Sequence[str], key_steps_only: bool = False) -> Iterator[Choice]:
    """The win's steps, with each reading put in where it is first listed."""
    assert demo.win.opening and demo.win.opening.env_observation
    situation = Situation(demo.win.goal, demo.win.opening.env_observation.text, readings)
    unread = {text: reply for text, reply in demo.replies.items() if parse(text).shape in readings}

    def choice(listed: Sequence[Command], taken: Command) -> Choice:
        return [set(product(abstractions(each), situation.conditions(each))) for each in listed], listed.index(taken)

    for move in moves_of(demo.win):
        listed = [parse(text) for text in sorted(set(move.before))]
        for reading in [command for command in listed if command.text in unread]:
            if not key_steps_only:
                yield choice(listed, reading)
            situation.observe(reading, unread.pop(reading.text))
        if move.command in listed:
            yield choice(listed, move.command)
        situation.observe(move.command, move.reply)


def _fit(by_task: Sequence[Sequence[Choice]]) -> dict[Cue, float]:
    """The weights under which the steps taken are likeliest, when each listed command's odds are exp(its sum)."""
    from scipy.optimize import minimize
    from scipy.sparse import csr_array

    support = Counter(cue for choices in by_task for cue in set().union(*(each[taken] for each, taken in choices)))
    known = {cue: at for at, cue in enumerate(sorted(c for c, n in support.items() if n >= _MIN_TASKS_FOR_A_CUE))}
    choices = [choice for choices in by_task for choice in choices]
    if not known:
        return {}
    rows = [sorted(known[cue] for cue in cues & known.keys()) for options, _ in choices for cues in options]
    columns = np.array([at for row in rows for at in row])
    present = csr_array((np.ones(len(columns)), columns, np.cumsum([0, *map(len, rows)])), (len(rows), len(known)))
    sizes = [len(options) for options, _ in choices]
    starts = np.cumsum([0, *sizes[:-1]])
    taken = starts + [at for _, at in choices]

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        scores = present @ weights
        log_chances = scores - np.repeat(np.logaddexp.reduceat(scores, starts), sizes)
        excess = np.exp(log_chances)
        excess[taken] -= 1
        return _L2_PENALTY * weights @ weights - log_chances[
            taken
        ].sum(), present.T @ excess + 2 * _L2_PENALTY * weights

    return dict(zip(known, minimize(loss, np.zeros(len(known)), jac=True, method="L-BFGS-B").x.tolist(), strict=True))
