"""A model's verdict on an episode that has none."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from envrig.core import Environment, Episode
from envrig.method.designer.job import DesignerJob
from envrig.utils.identity import digest


@dataclass(frozen=True)
class JudgeJob(DesignerJob[str]):
    """Gives `success`, `failure` or `unknown`."""

    LABEL = "verdicts"
    RESULT = TypeAdapter(str)

    episode: Episode

    @property
    def id(self) -> str:
        return digest("judge", self.episode.id)

    def run(self, env: Environment) -> str:
        verdict: str = self.designer.build().judge(self.episode)
        return verdict
