"""The offline agent with a policy that can be trained: a softmax over the listed commands."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping

from envrig.agents.offline.agent import listed_in
from envrig.agents.offline.commands import Command, content_words, names, parse
from envrig.agents.offline.exploring import Explorer
from envrig.core import Session

Weights = Mapping[str, Mapping[str, float]]  # by what to do, and then by when
_MAX_GOAL_WORDS = 20


class TrainablePolicy:
    """A logit is the explorer's score plus the weights, so at first it plays like the agent without skills."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._slopes: defaultdict[tuple[str, tuple[str, ...]], float] = defaultdict(float)

    def play(self, session: Session) -> None:
        rng, goal = random.Random(session.seed), None
        while not session.done and (before := listed_in(session)):
            if session.goal != goal:
                goal = session.goal
                explorer, progress = Explorer(goal, rng), _Progress(goal)
            command = self._choose([parse(text) for text in before], explorer, progress, rng)
            observation = session.step(command.text)
            explorer.observe(command, before, observation.actions or [], observation.text)
            progress.observe(command)

    def gradient(self) -> Iterator[tuple[str, str, float]]:
        """Of the log probability of all that it has chosen, by weight."""
        return ((what, when, slope) for (what, whens), slope in self._slopes.items() for when in whens)

    def _choose(self, listed: list[Command], explorer: Explorer, progress: "_Progress", rng: random.Random) -> Command:
        whens, views = progress.whens, [progress.whats(command) for command in listed]
        known = (what for what in {what for whats in views for what in whats} if what in self._weights)
        pull = {what: sum(self._weights[what].get(when, 0.0) for when in whens) for what in known}
        logits = [
            explorer.score(c) + sum(pull.get(w, 0.0) for w in whats) for c, whats in zip(listed, views, strict=True)
        ]
        top = max(logits)
        odds = [math.exp(logit - top) for logit in logits]
        total, [chosen] = sum(odds), rng.choices(range(len(listed)), odds)
        for at, whats in enumerate(views):
            for what in whats:
                self._slopes[what, whens] += (at == chosen) - odds[at] / total
        return listed[chosen]


class _Progress:
    """What the goal says, and what was done to the things that it names."""

    def __init__(self, goal: str) -> None:
        self._goal = content_words(goal)
        self._whats: dict[str, tuple[str, ...]] = {}
        self._done: set[str] = set()
        self._last = "start"
        self.whens = self._conditions()

    def whats(self, command: Command) -> tuple[str, ...]:
        """The command's form with which of its things the goal names, and its shape if it has few things."""
        if command.text not in self._whats:
            named = "".join("+" if names(self._goal, kind) else "-" for kind in command.kinds)
            self._whats[command.text] = (f"{command.form} {named}", *([command.shape] if len(named) == 1 else []))
        return self._whats[command.text]

    def observe(self, command: Command) -> None:
        if command.kinds and names(self._goal, command.kinds[0]):
            self._done.add(command.verb)
            self._last = command.verb if len(command.kinds) > 1 else self._last
            self.whens = self._conditions()

    def _conditions(self) -> tuple[str, ...]:
        said = (f"{word}, after {self._last}" for word in sorted(self._goal)[:_MAX_GOAL_WORDS])
        return "always", f"after {self._last}", *(f"did {verb}" for verb in sorted(self._done)), *said
