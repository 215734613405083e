"""What a stage works with in one seed and round, and the files in which it hands its rows on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from envrig.core import Contract, Environment, Skill, Task
from envrig.method.embedding import Embed
from envrig.method.protocols import Link
from envrig.method.retrieval import ConversationBank, bank_of, fits_whole, skills_by_task
from envrig.method.roles import Role, RoleName
from envrig.method.rollouts import ArmAgent, RolloutConfig, without_own_skills
from envrig.method.rows import CallRow, EpisodeRow, Round, SkillRow, WrapperRow
from envrig.method.steps import StepRow, step_rows
from envrig.params import RESHAPED, Params
from envrig.runner.runner import Runner
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest
from envrig.utils.parquet import read_rows, scan, write_rows

_MINED_STAGES = "baseline", "validate", "control"


class Stored(Protocol):
    FILE: ClassVar[Any]


Row = TypeVar("Row", bound=Stored)


class Components(Protocol):
    """What the params stand for. The experiment builds each when it is first needed."""

    params: Params

    def role(self, name: RoleName, arm: str | None = None) -> Role: ...
    def rollout_config(self, arm: str | None = None) -> RolloutConfig: ...
    @property
    def make_env(self) -> Callable[[], Environment]: ...
    @property
    def embed(self) -> Embed: ...
    @property
    def has_user(self) -> bool: ...
    @property
    def links(self) -> list[Link]: ...
    @property
    def start_banks(self) -> Mapping[int, Mapping[str, Skill]]: ...


def conversation_bank(components: Components, bank: Mapping[str, Skill]) -> ConversationBank | None:
    retrieval = components.params.retrieval
    is_needed = not fits_whole(bank.values(), retrieval) and components.has_user
    return ConversationBank(bank, retrieval.top_k) if is_needed else None


@dataclass
class RoundContext:
    """`tasks` are those that this seed trains on, and `folder_of` gives a stage's folder for a seed and round."""

    stage: str
    at: Round
    components: Components
    runner: Runner
    tasks: list[Task]
    folder_of: Callable[[str, Round], Path]
    calls: list[CallRow] = field(default_factory=list)

    @property
    def params(self) -> Params:
        return self.components.params

    def read(self, stage: str, kind: type[Row], at: Round | None = None) -> list[Row]:
        return read_rows(self.folder_of(stage, at or self.at) / f"{kind.FILE}.parquet", kind)

    def write(self, kind: type[Row], rows: Iterable[Row]) -> None:
        write_rows(self.folder_of(self.stage, self.at) / f"{kind.FILE}.parquet", kind, rows)

    def write_episodes(self, rows: Sequence[EpisodeRow]) -> None:
        self.write(EpisodeRow, rows)
        self.write(StepRow, (step for row in rows for step in step_rows(row.record)))

    def charge(self, arm: str | None) -> None:
        """Put the model calls since the last charge down to this arm. None is all arms."""
        place = self.stage, self.at.seed, self.at.number
        self.calls += [CallRow(c.reply.call_id, *place, c.reply.tokens, c, arm) for c in self.runner.take_calls()]

    def baseline(self, arm: str) -> list[EpisodeRow]:
        """All arms share the first round's."""
        return [row for row in self.read("baseline", EpisodeRow) if row.arm in (None, arm)]

    def bank(self, arm: str, at: Round | None = None) -> list[SkillRow]:
        return [row for row in self.read("mine", SkillRow, at) if row.arm == arm]

    def bank_before(self, arm: str) -> list[SkillRow]:
        """The skills with which the arm enters this round."""
        if arm == RESHAPED and self.at.number in self.components.start_banks:
            return bank_of(self.components.start_banks[self.at.number], self.components.embed)
        return self.bank(arm, Round(self.at.seed, self.at.number - 1)) if self.at.number > 1 else []

    def agent(self, arm: str, tasks: Sequence[Task]) -> ArmAgent:
        """The arm's agent as it enters this round, for training tasks."""
        return self.in_training(self.agent_with(self.bank_before(arm), arm, tasks))

    def agent_with(self, bank: Sequence[SkillRow], arm: str, tasks: Sequence[Task]) -> ArmAgent:
        return ArmAgent(
            self.components.rollout_config(arm),
            self.at,
            arm,
            skills_by_task(bank, tasks, self.components.embed, self.params.retrieval),
            {task.id: digest(task) for task in tasks},
            conversation_bank(self.components, {row.skill_id: row.skill for row in bank}),
        )

    def in_training(self, agent: ArmAgent) -> ArmAgent:
        return without_own_skills(agent, self._source_tasks) if agent.skills else agent

    @cached_property
    def _source_tasks(self) -> dict[str, str]:
        """The task of each episode that has been mined so far, by its id."""
        last = self.at.number - (self.stage != "mine")
        rounds = (Round(self.at.seed, number) for number in range(1, last + 1))
        files = (self.folder_of(stage, at) / f"{EpisodeRow.FILE}.parquet" for at in rounds for stage in _MINED_STAGES)
        return dict(row for file in files for row in scan(file).select("episode_id", "task_id").collect().rows())

    def minable(self, arm: str, at: Round, decisions: Mapping[str, str]) -> list[EpisodeRow]:
        """What the arm has played of its training tasks in a round, before it mined them."""
        played = [row for stage in _MINED_STAGES for row in self.read(stage, EpisodeRow, at)]
        own, wrappers = [row for row in played if row.arm in (None, arm)], self.read("validate", WrapperRow, at)
        return minable(own, wrappers, decisions, self.params.review == "required")


def minable(
    episodes: Sequence[EpisodeRow], wrappers: Sequence[WrapperRow], decisions: Mapping[str, str], review_required: bool
) -> list[EpisodeRow]:
    """All but the episodes of wrappers that code refused, that a person rejected, or that lack a required approval.

    Each is told the weakness that its wrapper drilled.
    """
    by_default = "rejected" if review_required else "approved"
    rejected = [each for each in wrappers if decisions.get(each.wrapper_id) == "rejected"]

    def decision_on(wrapper: WrapperRow) -> str:
        is_copy = any(_shares_a_copied_contract(wrapper, other) for other in rejected)
        return decisions.get(wrapper.wrapper_id, "rejected" if is_copy else by_default)

    barred = {each.wrapper_id for each in wrappers if each.status == "refused" or decision_on(each) != "approved"}
    drilled: dict[str | None, str] = {each.wrapper_id: each.weakness for each in wrappers if each.weakness}
    return [
        replace(row, record=replace(row.record, weakness=drilled[row.wrapper_id])) if row.wrapper_id in drilled else row
        for row in episodes
        if row.wrapper_id not in barred
    ]


def _shares_a_copied_contract(one: WrapperRow, other: WrapperRow) -> bool:
    shared = (layer for layer in one.layers if isinstance(layer, Contract) and layer in other.layers)
    return {one.origin, other.origin} != {"designer"} and any(shared)


def require_some_action(calls: Sequence[CallRow], agent: Role, rows: Sequence[EpisodeRow]) -> None:
    """A model agent that never acts has met a wrong setting or parser, which must not pass for a rate of 0%."""
    replies = [row.record.reply for row in calls if row.record.role == agent.key]
    if agent.kind == "llm" and replies and not any(row.steps for row in rows):
        raise EnvrigError(
            "no reply of the model held an action, so every episode would count as lost. Check llm.tool_format, "
            "llm.sampling and the server's tool parser. After a change to the server, change agent.version too, "
            f"or these replies are used again. One reply was: {replies[0].message!r:.1000}"
        )
