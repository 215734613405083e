"""A user's rule for success, in environments that have rewards and no verifier."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from envrig.core.interface import Verdict
from envrig.core.sandbox import evaluate
from envrig.utils.errors import EnvrigError


@dataclass
class EpisodeStats:
    """What a rule may read. `reward` is the last step's, and `total` the episode's."""

    observation: Any = None
    info: dict[str, Any] = field(default_factory=dict)
    reward: float = 0.0
    total: float = 0.0
    steps: int = 0
    terminated: bool = False
    truncated: bool = False

    def add(self, reward: float) -> None:
        self.reward, self.total, self.steps = reward, self.total + reward, self.steps + 1


class SuccessRule:
    """A Python expression over EpisodeStats. It runs in the sandbox, like all code from a file of settings."""

    def __init__(self, expression: str) -> None:
        self._expression = expression
        if not (isinstance(expression, str) and expression.strip()):
            raise EnvrigError(f"set env.success to your rule for success, such as 'reward > 0'. {_NAMES}")

    def verdict(self, stats: EpisodeStats) -> Verdict:
        try:
            return Verdict.of(bool(evaluate(self._expression, asdict(stats))))
        except ValueError as error:
            raise EnvrigError(f"env.success: {self._expression!r} failed: {error}. {_NAMES}") from error


_NAMES = f"It may read {', '.join(each.name for each in fields(EpisodeStats))}."
