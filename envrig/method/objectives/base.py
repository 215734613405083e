"""What an objective is. Each is the one subclass in a module of this package, and is named like that module."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from envrig.core import Episode
from envrig.method import objectives
from envrig.method.objectives.trial import Trial
from envrig.method.protocols import Direction
from envrig.params import DesignerParams
from envrig.runner.jobs import Plan
from envrig.utils.errors import EnvrigError, suggest


@dataclass(frozen=True)
class Objective(ABC):
    """Says which tasks need a wrapper, and rules on the candidates."""

    wants_ladders: ClassVar = False  # whether it makes good use of several variants of a wrapper
    searches: ClassVar = False  # whether the search for a first win takes turns with the designer
    first_wave: ClassVar = 0  # how many tasks of each cluster go first, for the rest to learn from. 0 is all

    params: DesignerParams

    @property
    def behaviour(self) -> str:
        """The weakness that a wrapper has to drill, if the user has named one."""
        return ""

    @abstractmethod
    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        """What a task with these graded rollouts needs, if anything."""

    @abstractmethod
    def aim(self) -> str:
        """What a wrapper has to achieve, in words for a designer."""

    @abstractmethod
    def judge(self, trial: Trial) -> Plan[None]:
        """Play what it takes, and leave a ruling on each candidate that was played."""


def objective_from(params: DesignerParams) -> Objective:
    for module in pkgutil.iter_modules(objectives.__path__, f"{objectives.__name__}."):
        importlib.import_module(module.name)
    known: dict[str, Any] = {kind.__module__.rpartition(".")[2]: kind for kind in Objective.__subclasses__()}
    if params.objective not in known:
        raise EnvrigError(f"designer.objective: '{params.objective}' is unknown. {suggest(params.objective, known)}")
    return cast(Objective, known[params.objective](params))
