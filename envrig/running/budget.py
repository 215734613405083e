"""Tokens, what they cost, and how many may be spent."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Usage:
    """Cached tokens are part of the prompt's."""

    prompt: float = 0
    cached: float = 0
    completion: float = 0

    @property
    def tokens(self) -> float:
        return self.prompt + self.completion

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.prompt + other.prompt, self.cached + other.cached, self.completion + other.completion)

    def __mul__(self, times: float) -> "Usage":
        return Usage(self.prompt * times, self.cached * times, self.completion * times)


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens."""

    input: float
    cached: float
    output: float

    def of(self, usage: Usage) -> float:
        fresh = usage.prompt - usage.cached
        return (fresh * self.input + usage.cached * self.cached + usage.completion * self.output) / 1e6


@dataclass(frozen=True)
class Budget:
    """Limits on all that an experiment folder has paid for. Prices and spending are by model."""

    tokens: int | None = None
    usd: float | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)

    def dollars(self, spent: Mapping[str, Usage]) -> float:
        return sum(self.prices[model].of(usage) for model, usage in spent.items() if model in self.prices)

    def overrun(self, spent: Mapping[str, Usage]) -> str | None:
        """Why nothing more may be spent, if that is so."""
        resume = "Nothing is lost: raise budget.{} and run again to resume."
        if self.tokens is not None and (tokens := sum(usage.tokens for usage in spent.values())) >= self.tokens:
            return (
                f"the budget of {self.tokens:,} tokens is used up, with {tokens:,.0f} spent. {resume.format('tokens')}"
            )
        if self.usd is not None and (dollars := self.dollars(spent)) >= self.usd:
            return f"the budget of ${self.usd:,.2f} is used up, with ${dollars:,.2f} spent. {resume.format('usd')}"
        return None
