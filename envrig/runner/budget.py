"""Tokens, what they cost, and how many may be spent."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Protocol

from envrig.core.calls import Reply
from envrig.utils.errors import EnvrigError

_ALLOWANCE = "ENVRIG_ALLOWANCE"  # a variable, since it has to reach each stage through DVC


@dataclass(frozen=True)
class Spent:
    tokens: float = 0
    usd: float = 0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(self.tokens + other.tokens, self.usd + other.usd)

    def __mul__(self, times: float) -> "Spent":
        return Spent(self.tokens * times, self.usd * times)


class Price(Protocol):
    def of(self, prompt: float, cached: float, completion: float, cache_write: float = 0) -> float:
        """In US dollars. Tokens read from or written to a cache are part of the prompt's."""


def cost_of(reply: Reply, price: Price) -> float:
    return price.of(reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens, reply.cache_write_tokens)


@dataclass(frozen=True)
class Endpoint:
    """Who answers one role's calls, and at what price. An agent that reports its own tokens has no address."""

    model: str = ""
    address: str = ""
    price: Price | None = None
    is_hosted: bool = False


@dataclass(frozen=True)
class Budget:
    """Limits on all that an experiment folder has paid for."""

    tokens: int | None = None
    usd: float | None = None
    from_allowance: tuple[str, ...] = ()  # the limits that one run's allowance has lowered

    @property
    def is_set(self) -> bool:
        return self.tokens is not None or self.usd is not None

    def within_allowance(self) -> "Budget":
        limits = json.loads(os.environ.get(_ALLOWANCE, "{}")).items()
        lower = {name: limit for name, limit in limits if (own := getattr(self, name)) is None or limit < own}
        return replace(self, **lower, from_allowance=tuple(lower))

    def require_prices(self, endpoints: Mapping[str, Endpoint]) -> None:
        for role, endpoint in endpoints.items():
            if self.usd is not None and endpoint.price is None:
                fix = f"Set {role}.llm.price or llm.price, with zeros if it is free, or use budget.tokens."
                raise EnvrigError(f"budget.usd needs the price of '{endpoint.model}'. {fix}")

    def overrun(self, spent: Spent) -> str | None:
        """Why nothing more may be spent, if that is so."""
        if self.tokens is not None and spent.tokens >= self.tokens:
            return self._used_up("tokens", f"{self.tokens:,} tokens", f"{spent.tokens:,.0f}")
        if self.usd is not None and spent.usd >= self.usd:
            digits = 4 if 0 < self.usd < 0.01 else 2
            return self._used_up("usd", f"${self.usd:,.{digits}f}", f"${spent.usd:,.{digits}f}")
        return None

    def _used_up(self, name: str, limit: str, spent: str) -> str:
        if name in self.from_allowance:
            return f"this run's own budget_{name} is used up. Nothing is lost: the next run resumes."
        resume = f"Nothing is lost: raise budget.{name} and run again to resume."
        return f"the budget of {limit} is used up, with {spent} spent. {resume}"


def allowance(spent: Spent, tokens: int | None, usd: float | None) -> dict[str, str]:
    """The variables under which other processes spend at most this much more."""
    used, more = asdict(spent), {"tokens": tokens, "usd": usd}
    return {_ALLOWANCE: json.dumps({name: used[name] + own for name, own in more.items() if own is not None})}
