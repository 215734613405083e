"""The ATIF files that `envrig export episodes` writes, whose `extra` has what the format has no place for."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from envrig.core import Action, Ending, Episode, Observation, Step, Verdict
from envrig.logs.formats.base import Part, Record, at
from envrig.method.rows import EpisodeRow, episode_row
from envrig.utils.identity import digest
from envrig.utils.masking import masked

PLAYED = "envrig"  # the source of an episode that an experiment played, once it has been imported
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class StepExtra(BaseModel):
    """Each default stands for the plain case: the environment got the call, and the agent saw its answer."""

    turn: _Count | None = None
    part: _Count = 0
    error: str | None = None
    changed_by: tuple[str, ...] = ()
    blocked: bool = False
    env_action: Action | None = None
    altered: bool = False
    env_observation: str | None = None

    def step(self, action: Action | None, text: str, message: str | None) -> Step:
        seen = Observation(text, error=self.error)
        said = None if self.env_observation is None else Observation(self.env_observation)
        env_side, altered = (said, seen) if self.altered else (seen, None)
        got = None if self.blocked else self.env_action or action
        return Step(action, got, env_side, altered, self.changed_by, self.part, self.turn, message)


class EpisodeExtra(BaseModel):
    version: Literal[1]
    episode_id: str = Field(pattern=r"^[0-9a-f]{20}$")
    task_id: str
    stage: str
    source: str | None = None
    wrapper_id: str | None = None
    steps: _Count
    verdict: Verdict | None = None
    error: str | None = None
    late_error: str | None = None
    ending: Ending | None = None
    tokens: int = Field(default=0, gt=-(2**63), lt=2**63)
    seconds: float = Field(default=0.0, allow_inf_nan=False)
    instructions: str = ""


class _Call(Part):
    function_name: str
    arguments: dict[str, Any]


class _Result(Part):
    content: str


class _Step(Part):
    source: str
    message: str
    tool_calls: list[_Call] = Field(default_factory=list)
    results: list[_Result] = at("observation.results", default=[])
    role: Literal["goal", "opening", "stage", "turn", "answer"] = at("extra.envrig.role")
    extras: list[StepExtra] = at("extra.envrig.steps", default=[])


class _Trajectory(Part):
    steps: list[_Step]
    about: EpisodeExtra = at("extra.envrig")


def recognises(record: Record) -> bool:
    match record:
        case {"schema_version": str(), "extra": {"envrig": dict()}}:
            return True
    return False


def read(record: Record) -> tuple[EpisodeExtra, Episode]:
    trajectory = _Trajectory.model_validate(record)
    goal, opening, steps = "", None, list[Step]()
    for step, following in zip(trajectory.steps, [*trajectory.steps[1:], None], strict=False):
        if step.role == "goal":
            goal = step.message
        elif step.role == "opening":
            opening = next((extra.step(None, step.message, None) for extra in step.extras), None)
        elif step.role == "stage":
            steps += [
                extra.step(None, each.content, None) for extra, each in zip(step.extras, step.results, strict=True)
            ]
        elif step.role == "turn":
            steps += _turn(step, following.message if following and following.role == "answer" else "")
    about = trajectory.about
    rest = about.model_dump(include={"error", "late_error", "ending", "tokens", "seconds", "instructions"})
    return about, Episode(about.task_id, goal, 0, opening, tuple(steps), about.verdict, id=about.episode_id, **rest)


def row_of(about: EpisodeExtra, episode: Episode) -> EpisodeRow:
    if about.stage == "import":
        return episode_row(
            masked(episode), "import", steps=about.steps, source=about.source, wrapper_id=about.wrapper_id
        )
    # Experiments name their episodes by place, so two of them may use one id for different ones.
    episode = replace(episode, id=digest("import", episode))
    return episode_row(masked(episode), "import", steps=about.steps, source=PLAYED)


def _turn(step: _Step, answer: str) -> list[Step]:
    if not step.tool_calls:
        return [extra.step(Action.say(step.message), answer, step.message or None) for extra in step.extras]
    return [
        extra.step(Action(call.function_name, call.arguments), result.content, None if number else step.message or None)
        for number, (extra, call, result) in enumerate(zip(step.extras, step.tool_calls, step.results, strict=True))
    ]
