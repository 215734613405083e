"""What to play next: the tasks whose rewards still differ, each with as little help as the policy can win with."""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median_low
from typing import Self

from envrig.core import Action, Chain, Contract, Episode, Layer, Stage, Task, Wrapper
from envrig.core.layers import Variant
from envrig.core.records import masked_episode
from envrig.method.search.archive import MAX_STAGE, Archive, actions_of
from envrig.method.search.dead_ends import DeadEnds

logger = logging.getLogger(__name__)

_MASTERED = 0.4  # the share of wins from which a task gets less help
_SPARE, _FEWEST_STEPS = 1.5, 5  # after a Stage, the policy gets so many times the steps that its win took from there
# What a group is worth, where that is not its share of losses: more with help, and less once a task is mastered.
_WORTH_OF_HELP, _WORTH_OF_MASTERED = 0.75, 0.4
_LEAST_PRIORITY = 0.1


@dataclass
class _Entry:
    """One wrapper of the pool, as it has changed since.

    Attributes:
        harder: A given wrapper that hinders, and so waits until the bare task is mastered.
        priority: A moving average of what its groups were worth.
        given_contracts: Those of a given wrapper that helps. They stay until the task has a win.
        alike_in_a_row: How many of its last groups had rewards that were all alike.
        win: The shortest one so far, whose opening the Stage plays.
    """

    wrapper: Wrapper
    max_steps: int
    archive: Archive
    dead_ends: DeadEnds = field(default_factory=DeadEnds)
    harder: Wrapper | None = None
    priority: float = 1.0
    given_contracts: list[Contract] = field(default_factory=list)
    alike_in_a_row: int = 0
    win: list[Action] | None = None

    @property
    def staged(self) -> int:
        return sum(len(layer.actions) for layer in self.wrapper.layers if isinstance(layer, Stage))

    @property
    def is_helped(self) -> bool:
        return bool(self.wrapper.layers) and not self.wrapper.harder

    def use(self, start: Sequence[Action], *others: Layer) -> None:
        stages = [Stage(actions=list(start[:MAX_STAGE]))] if start else []
        self.wrapper = Wrapper(task_id=self.wrapper.task_id, layers=[*stages, *others])


@dataclass
class Curriculum:
    """Plain data, so that a checkpoint can hold it. Without `wraps`, it only chooses among the tasks as they are."""

    entries: list[_Entry]
    max_steps: int
    wraps: bool

    @classmethod
    def of(cls, pool: Sequence[Wrapper], tasks: Sequence[Task], max_steps: int, wraps: bool) -> Self:
        goals, entries = {task.id: task.goal for task in tasks}, []
        for wrapper in pool:
            entries.append(entry := _Entry(wrapper, max_steps, Archive(goals[str(wrapper.task_id)], max_steps)))
            if wrapper.harder or any(isinstance(layer, Chain) for layer in wrapper.layers):
                entry.harder = wrapper.model_copy(update={"harder": True})
                entry.use([])
            entry.given_contracts = [layer for layer in entry.wrapper.layers if isinstance(layer, Contract)]
        return cls(entries, max_steps, wraps)

    def variant(self, index: int) -> Variant:
        return Variant(index, self.entries[index].wrapper, self.entries[index].max_steps)

    def draw(self, count: int, seed: int, among: Sequence[int] = ()) -> list[Variant]:
        """No task comes twice before all have come once, or is likelier for having many entries."""
        rng, entries_of = random.Random(seed), defaultdict[str | None, list[int]](list)
        for index in among or range(len(self.entries)):
            entries_of[self.entries[index].wrapper.task_id].append(index)
        weight = [max(entry.priority, _LEAST_PRIORITY) ** 2 for entry in self.entries]
        tasks = list(entries_of.values())
        weights = [fmean(weight[index] for index in task) for task in tasks]
        drawn = sorted(range(len(tasks)), key=lambda at: rng.expovariate(weights[at]))[:count]
        drawn += rng.choices(range(len(tasks)), weights, k=count - len(drawn))
        return [self.variant(rng.choices(tasks[at], [weight[index] for index in tasks[at]])[0]) for at in drawn]

    def record(self, variant: Variant, episodes: Sequence[Episode]) -> None:
        """One group of rollouts. One that mostly broke says nothing of the policy."""
        entry, graded = self.entries[variant.index], [episode for episode in episodes if episode.graded]
        if variant == self.variant(variant.index) and any(episode.layer_fault for episode in episodes):
            logger.warning("dropped a broken wrapper of %s: %s", entry.wrapper.task_id, _first_fault(episodes))
            entry.harder, entry.given_contracts, entry.max_steps = None, [], self.max_steps
            entry.use([])
        if 2 * len(graded) < len(episodes):
            return
        entry.alike_in_a_row = (
            0 if len({each.verdict.score for each in graded if each.verdict}) > 1 else entry.alike_in_a_row + 1
        )
        entry.priority = (entry.priority + self._worth(variant, graded, entry.alike_in_a_row)) / 2
        if not self.wraps:
            return
        if (wins := [episode for episode in graded if episode.won]) and not variant.wrapper.harder:
            _keep_shortest(entry, wins)
        if variant != self.variant(variant.index):  # another group has moved it since
            return
        if not wins:
            self._make_easier(entry, graded)
        elif len(wins) >= _MASTERED * len(graded):
            self._make_harder(entry, wins)
        if entry.win and entry.is_helped:
            # A long loss is mostly noise, in which the few steps that matter would drown.
            entry.max_steps = min(self.max_steps, max(int(_SPARE * (len(entry.win) - entry.staged)), _FEWEST_STEPS))

    def _worth(self, variant: Variant, graded: Sequence[Episode], alike_in_a_row: int) -> float:
        """Only rewards that differ give a gradient, and a task that is mostly lost has most left to teach."""
        losses = sum(not episode.won for episode in graded)
        worth = 0 if alike_in_a_row else max(losses, 1) / len(graded)
        if variant.wrapper.harder or (variant.max_steps < self.max_steps and not variant.wrapper.layers):
            return _WORTH_OF_MASTERED * worth
        gets_help = self.wraps and (variant.wrapper.layers or losses == len(graded))
        return max(worth, _WORTH_OF_HELP / max(alike_in_a_row - 1, 1)) if gets_help else worth

    def _make_easier(self, entry: _Entry, losses: Sequence[Episode]) -> None:
        if entry.max_steps < self.max_steps and not entry.is_helped:
            entry.max_steps = min(2 * entry.max_steps, self.max_steps)
        elif entry.wrapper.harder:
            entry.use([])
        else:
            entry.dead_ends.spare(entry.win or ())
            known = len(entry.dead_ends.losses.keys() - entry.dead_ends.needed)
            entry.dead_ends.add(losses := list(map(masked_episode, losses)))
            if entry.win is None:
                entry.archive.add(losses)
                start = entry.archive.next_start()
            elif len(entry.dead_ends.losses.keys() - entry.dead_ends.needed) > known:
                start = entry.win[: min(entry.staged, len(entry.win) - 1)]  # now it may find the next step itself
            else:
                start = entry.win[: -max((len(entry.win) - entry.staged + 1) // 2, 1)]
            entry.use(start, *entry.given_contracts, *entry.dead_ends.contracts(start))

    def _make_harder(self, entry: _Entry, wins: Sequence[Episode]) -> None:
        if entry.is_helped and entry.win is not None:
            has_contract = any(isinstance(layer, Contract) for layer in entry.wrapper.layers)
            entry.use(entry.win[: min(entry.staged, len(entry.win) - 1) // (1 if has_contract else 2)])
            entry.max_steps, entry.dead_ends = self.max_steps, DeadEnds()
        elif entry.harder and not entry.wrapper.harder:
            entry.wrapper = entry.harder
        else:
            entry.max_steps = max(median_low(len(win.own_steps) for win in wins), 1)


def _first_fault(episodes: Sequence[Episode]) -> str:
    return next(str(each.error).strip().splitlines()[-1] for each in episodes if each.layer_fault)


def _keep_shortest(entry: _Entry, wins: Sequence[Episode]) -> None:
    shortest = min(wins, key=lambda episode: len(actions_of(episode)))
    if entry.win is None or len(actions_of(shortest)) < len(entry.win):
        entry.win = actions_of(masked_episode(shortest))  # a checkpoint is a file; a Stage puts the secrets back
    entry.archive.cells, entry.given_contracts = {}, []
