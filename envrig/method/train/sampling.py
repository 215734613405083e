"""Sample many replies at once, and keep what the loss needs of them."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from envrig.method.train.kv_cache import KvCache, Tokens


class Sample(NamedTuple):
    """Tokens up to the model's last choice.

    Attributes:
        chosen: Where the model chose, and among which tokens. None are listed where it could take any.
    """

    tokens: Tokens
    chosen: tuple[tuple[int, Tokens], ...]

    @property
    def is_constrained(self) -> bool:
        return bool(self.chosen[0][1])


def joined(samples: Sequence[Sample]) -> list[Sample]:
    """An episode's replies as one sequence, or as several where a prompt does not go on from the reply before."""
    found: list[Sample] = []
    for sample in (each for each in samples if each.chosen):
        last = found[-1] if found else None
        if last and sample.tokens[: len(last.tokens)] == last.tokens and sample.is_constrained == last.is_constrained:
            found[-1] = Sample(sample.tokens, last.chosen + sample.chosen)
        else:
            found.append(sample)
    return found


@dataclass
class Draft:
    """A reply that is being written.

    Attributes:
        options: The whole replies that are allowed. Empty allows any.
    """

    prompt: Tokens
    options: Sequence[Tokens]
    max_tokens: int
    stops: Collection[int]
    temperature: float
    rng: random.Random
    written: Tokens = ()
    chosen: list[tuple[int, Tokens]] = field(default_factory=list)

    @property
    def has_stopped(self) -> bool:
        return bool(self.written) and self.written[-1] in self.stops

    @property
    def sample(self) -> Sample:
        end = self.chosen[-1][0] + 1 if self.chosen else 0
        return Sample((self.prompt + self.written)[:end], tuple(self.chosen))

    def next_choice(self) -> Tokens | None:
        """Writes on for as long as only one token is allowed. None at the end, and () where any token may follow."""
        while not self.has_stopped and len(self.written) < self.max_tokens:
            at = len(self.written)
            allowed = tuple(sorted({option[at] for option in self.options if option[:at] == self.written}))
            if len(allowed) != 1:
                return allowed
            self.written += allowed
        return None

    def choose(self, logits: torch.Tensor, allowed: Tokens) -> None:
        """By its own random numbers, so that the rest of the batch has no say."""
        logits = (logits[list(allowed)] if allowed else logits).double()
        below = torch.softmax(logits / max(self.temperature, 1e-6), dim=0).cumsum(0)
        index = int(torch.searchsorted(below, below[-1] * self.rng.random(), right=True))
        self.chosen.append((len(self.prompt) + len(self.written), allowed))
        self.written += (allowed[index] if allowed else index,)


def complete(cache: KvCache, drafts: Mapping[int, Draft]) -> None:
    while choices := {key: allowed for key, each in drafts.items() if (allowed := each.next_choice()) is not None}:
        with torch.no_grad():
            logits = cache.next_logits({key: drafts[key].prompt + drafts[key].written for key in choices}, drafts)
        for key, allowed in choices.items():
            drafts[key].choose(logits[key], allowed)
