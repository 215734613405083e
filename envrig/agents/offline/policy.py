"""The offline agent with a policy that can be trained: a softmax over the listed commands."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from envrig.agents.offline.agent import play_with
from envrig.agents.offline.commands import Command, Move, content_words, mentions, parse
from envrig.agents.offline.explorer import Explorer
from envrig.core import Session
from envrig.core.staged import Staged

Weights = Mapping[str, Mapping[str, float]]  # by a feature of the command, and then by a condition
_Gradient = defaultdict[tuple[str, tuple[str, ...]], float]  # by a feature, and the conditions that held
_MAX_GOAL_WORDS = 20


class TrainablePolicy:
    """A logit is the explorer's score plus the weights, so at first it plays like the agent without skills."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._gradient: _Gradient = defaultdict(float)

    def play(self, session: Session, staged: Staged | None = None) -> None:
        """It remembers what is `staged` as its own moves, which add nothing to the gradient."""
        moves = list(_moves_in(staged)) if staged else []

        def new_strategy(session: Session, rng: random.Random) -> _SoftmaxStrategy:
            strategy = _SoftmaxStrategy(self._weights, self._gradient, session, rng)
            while moves:
                strategy.observe(moves.pop(0))
            return strategy

        play_with(new_strategy, session)

    def gradient(self) -> Iterator[tuple[str, str, float]]:
        """Of the log probability of all that it has chosen, by feature and condition."""
        for (feature, conditions), slope in self._gradient.items():
            yield from ((feature, condition, slope) for condition in conditions)


def _moves_in(staged: Staged) -> Iterator[Move]:
    before = staged.opening
    for action, seen in staged.steps:
        yield Move(parse(str(action)), before.actions or [], seen.actions or [], seen.text)
        before = seen


class _SoftmaxStrategy:
    """Samples a command, and adds to the gradient. Its conditions are the goal's words and the progress on them."""

    def __init__(self, weights: Weights, gradient: _Gradient, session: Session, rng: random.Random) -> None:
        self._weights, self._gradient, self._rng = weights, gradient, rng
        self._explorer = Explorer(session.goal, rng)
        self._goal = content_words(session.goal)
        self._known_features: dict[str, tuple[str, ...]] = {}
        self._done: set[str] = set()  # the verbs used on things that the goal names
        self._last = "start"

    def choose(self, listed: Sequence[Command]) -> Command:
        conditions, features = self._conditions(), [self._features(command) for command in listed]
        weight = {
            feature: sum(self._weights[feature].get(condition, 0.0) for condition in conditions)
            for feature in set().union(*features) & self._weights.keys()
        }
        logits = [
            self._explorer.score(command) + sum(weight.get(feature, 0.0) for feature in own)
            for command, own in zip(listed, features, strict=True)
        ]
        top = max(logits)
        odds = [math.exp(logit - top) for logit in logits]
        total, [chosen] = sum(odds), self._rng.choices(range(len(listed)), odds)
        for at, own in enumerate(features):
            for feature in own:
                self._gradient[feature, conditions] += (at == chosen) - odds[at] / total
        return listed[chosen]

    def observe(self, move: Move) -> None:
        self._explorer.observe(move)
        command = move.command
        if command.kinds and mentions(self._goal, command.kinds[0]):
            self._done.add(command.verb)
            self._last = command.verb if len(command.kinds) > 1 else self._last

    def _features(self, command: Command) -> tuple[str, ...]:
        """The command's form with which of its things the goal names, and its shape if it has one thing."""
        if command.text not in self._known_features:
            named = "".join("+" if mentions(self._goal, kind) else "-" for kind in command.kinds)
            shape = [command.shape] if len(named) == 1 else []
            self._known_features[command.text] = (f"{command.form} {named}", *shape)
        return self._known_features[command.text]

    def _conditions(self) -> tuple[str, ...]:
        of_goal = (f"{word}, after {self._last}" for word in sorted(self._goal)[:_MAX_GOAL_WORDS])
        return "always", f"after {self._last}", *(f"did {verb}" for verb in sorted(self._done)), *of_goal
