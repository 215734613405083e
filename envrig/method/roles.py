"""Who plays a role: built-in code, or a user's own."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NoReturn, get_args

from envrig.agents.command import CommandAgent
from envrig.core import Session
from envrig.core.agents import require_agent, require_buildable, run_agent
from envrig.core.calls import Generate
from envrig.core.registry import resolve
from envrig.models.injection import model_arguments
from envrig.models.model import ModelConfig, RoleModel
from envrig.runner.file_audit import note_command
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import code_version, digest, source_digest

RoleName = Literal["agent", "designer", "miner"]
ROLES: tuple[RoleName, ...] = get_args(RoleName)
_BUILT_IN = {
    "agent": {"offline": "envrig.agents.offline.agent:OfflineAgent", "llm": "envrig.agents.llm:LlmAgent"},
    "designer": {
        "offline": "envrig.method.designer.offline.designer:OfflineDesigner",
        "llm": "envrig.method.designer.llm:LlmDesigner",
    },
    "miner": {"offline": "envrig.method.miner.offline.miner:OfflineMiner", "llm": "envrig.method.miner.llm:LlmMiner"},
}
_METHODS = {"designer": ["diagnose", "name", "propose"], "miner": ["study", "distil"]}


@dataclass(frozen=True)
class Role:
    """A role by name, which is all that has to travel to a worker.

    Attributes:
        model: Where its code takes a Model.
        revision: The user's own word for its version.
        context: Changes with its endpoint, and with the local files that it has read.
        arm: Where it plays for one arm alone.
    """

    name: RoleName
    kind: str
    model: ModelConfig | None = None
    command: tuple[str, ...] = ()
    revision: str = ""
    context: str = ""
    arm: str = ""

    @property
    def key(self) -> str:
        """Its name in `llm_calls.role`."""
        return f"{self.arm}.{self.name}" if self.arm else self.name

    @property
    def is_own(self) -> bool:
        return self.kind not in ("offline", "llm")

    @property
    def is_unmetered(self) -> bool:
        """A user's code that takes no Model may call one by itself."""
        return self.is_own and not self.model

    @property
    def takes_model(self) -> bool:
        return self.kind == "llm" or (self.is_own and bool(model_arguments(self.load())))

    @property
    def ask(self) -> Generate:
        """For the argument of that name, which designers and miners get."""
        return RoleModel(self.model).generate if self.model else _no_model

    @property
    def version(self) -> str:
        """Changes with the role's source, and with its model, sampling and prompts. Refuses what is no such role."""
        code = self.load()
        if self.command:
            return digest(code.version, self.revision)
        require_buildable(code, model_arguments(code))
        if self.name == "agent":
            require_agent(code, model_arguments(code))
        elif missing := [method for method in _METHODS[self.name] if not hasattr(self.build(), method)]:
            raise EnvrigError(f"the {self.name} '{self.kind}' lacks {missing[0]}(). See envrig.{self.name.title()}.")
        named_in = self.kind.partition(":")[0] if self.is_own else "builtins"
        model = self.model and (self.model, source_digest("envrig.models"))
        # With its name, since one module may hold two agents.
        return digest(self.kind, code_version(code, named_in), model, self.revision)

    def load(self) -> Any:
        """The class, function or object that `kind` names."""
        return CommandAgent(self.command) if self.command else resolve(self.kind, _BUILT_IN[self.name], self.name)

    def build(self) -> Any:
        code = self.load()
        models = {name: RoleModel(self.model) for name in model_arguments(code)} if self.model else {}
        if self.name == "agent" and not isinstance(code, type):
            return partial(code, **models) if models else code
        return code(**models)

    def play(self, session: Session) -> None:
        """An agent is built inside its episode, so that a crash in its constructor is the episode's."""
        if self.command:
            note_command(self.command)
        run_agent(self.build(), session)


def _no_model(*given: object, **named: object) -> NoReturn:
    raise EnvrigError("this role has no model. Ask for one, as in `def __init__(self, model: envrig.Model)`.")
