"""Find who plays a role: one of ours, or a user's own."""

from dataclasses import dataclass
from typing import Any, Literal

from envrig.agents.command import CommandAgent
from envrig.core.registry import resolve
from envrig.core.shapes import require_agent
from envrig.models.chat import ModelConfig
from envrig.runner.file_audit import note_command
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import code_version, digest

RoleName = Literal["agent", "designer", "miner"]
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
        revision: The user's own word for its version.
        context: Changes with its endpoint, and with the local files that it has read.
    """

    name: RoleName
    kind: str
    voice: ModelConfig | None = None
    command: tuple[str, ...] = ()
    revision: str = ""
    context: str = ""

    @property
    def is_own(self) -> bool:
        return self.kind not in ("offline", "llm")

    def build(self) -> Any:
        if self.command:
            note_command(self.command)
            return CommandAgent(self.command)
        if self.name == "agent" and self.is_own:
            return self._code()
        return self._code()(self.voice) if self.voice else self._code()()

    @property
    def version(self) -> str:
        """Changes with the role's source, and with its model, sampling and prompts. Refuses what is no such role."""
        if self.command:
            return digest(self.build().version, self.revision)
        built = self.build()
        if self.name == "agent":
            require_agent(built)
        elif missing := [method for method in _METHODS[self.name] if not hasattr(built, method)]:
            raise EnvrigError(f"the {self.name} '{self.kind}' lacks {missing[0]}(). See envrig.{self.name.title()}.")
        named_in = self.kind.partition(":")[0] if self.is_own else "builtins"
        return digest(code_version(self._code(), named_in), self.voice, self.revision)

    def _code(self) -> Any:
        return resolve(self.kind, _BUILT_IN[self.name], self.name)
