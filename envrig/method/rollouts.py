"""One episode of the experiment, as a job with an identity."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from envrig.core import Chain, Environment, Episode, Layer, Skill, Task, play, wrap
from envrig.core.records import masked_episode
from envrig.method.retrieval import ConversationBank
from envrig.method.roles import Role
from envrig.method.rows import EpisodeRow, Round, episode_row
from envrig.runner.inputs import edited_in_mid_run
from envrig.runner.jobs import CachedJob
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest, seed_from

_EPISODE = TypeAdapter(Episode)


@dataclass(frozen=True)
class RolloutConfig:
    """What all rollouts of an experiment share. `version` covers the agent, the bridge and the code of the layers."""

    agent: Role
    max_steps: int
    version: str
    max_seconds: float | None = None
    others: Mapping[str, str] = field(default_factory=dict)  # the versions of the environments that Chains may name

    def version_under(self, layers: Sequence[Layer]) -> str:
        return digest(self.version, [self.others.get(each.env or "") for each in layers if isinstance(each, Chain)])


@dataclass(frozen=True)
class Rollout(CachedJob[EpisodeRow]):
    """`variant` tells apart an arm's rollouts that share a seed, so that other skills can be compared on it."""

    LABEL = "rollouts"

    config: RolloutConfig
    stage: str
    round: Round
    task: Task
    index: int = 0
    arm: str | None = None
    wrapper_id: str | None = None
    layers: Sequence[Layer] = ()
    skills: dict[str, Skill] = field(default_factory=dict)
    bank: ConversationBank | None = None
    variant: str = ""

    @property
    def id(self) -> str:
        return digest(self._place_in(self.round.number), self.arm, *[self.variant] * bool(self.variant))

    @property
    def _draw(self) -> tuple[object, ...]:
        """Without the arm, so that arms get the same seed on a task. In evaluation, so do rounds."""
        return self._place_in(1 if self.stage == "evaluate" else self.round.number)

    def _place_in(self, round_number: int) -> tuple[object, ...]:
        return self.stage, self.round.seed, round_number, self.task.id, self.wrapper_id, self.index

    @property
    def journal_key(self) -> str:
        skills = [skill.fingerprint for skill in self.skills.values()]
        if self.bank:
            skills.append(digest(self.bank.top_k, {key: each.fingerprint for key, each in self.bank.skills.items()}))
        limits = self.config.max_steps, self.config.max_seconds
        version = self.config.version_under(self.layers)
        return digest("episode", self.id, self.task.goal, self.task.version, limits, version, skills)

    def run(self, env: Environment) -> EpisodeRow:
        if env.task(self.task.id).version not in ("", self.task.version):
            raise edited_in_mid_run(f"the data of {self.task.id}")
        self.config.agent.load()  # imports are not the agent's time
        recalled: list[str] = []
        episode = play(
            self.config.agent,
            wrap(env, *self.layers),
            self.task.id,
            max_steps=self.config.max_steps,
            max_seconds=self.config.max_seconds,
            skills=list(self.skills.values()),
            seed=seed_from(self._draw),
            recall=self.bank.recall(self.skills, recalled) if self.bank else None,
        )
        return self._row(replace(masked_episode(episode), id=self.id, recalled=tuple(recalled)))

    @property
    def is_unmetered(self) -> bool:
        return self.config.agent.is_unmetered

    @property
    def reports_as(self) -> str:
        return self.config.agent.key

    def masked(self, result: EpisodeRow) -> EpisodeRow:
        return result  # its episode is masked already

    def is_final(self, result: EpisodeRow) -> bool:
        return not result.retry

    def to_json(self, result: EpisodeRow) -> str:
        return _EPISODE.dump_json(result.record, exclude_defaults=True).decode()

    def from_json(self, text: str) -> EpisodeRow:
        return self._row(_EPISODE.validate_json(text))

    def error_in(self, result: EpisodeRow) -> str | None:
        return result.error if result.retry else None

    def crashed(self, reason: str) -> EpisodeRow:
        return self._row(Episode(self.task.id, self.task.goal, error=reason, id=self.id))

    def _row(self, episode: Episode) -> EpisodeRow:
        return episode_row(
            episode,
            self.stage,
            seed=self.round.seed,
            round=self.round.number,
            arm=self.arm,
            split=self.task.split,
            wrapper_id=self.wrapper_id,
            retry=not (episode.graded or episode.layer_fault),
            skill_ids=[*self.skills, *episode.recalled],
            key=self.journal_key,
        )


@dataclass(frozen=True)
class ArmAgent:
    """An arm's agent in one round, with the skills that it retrieves for each task. No arm means all arms."""

    config: RolloutConfig
    round: Round
    arm: str | None = None
    skills: Mapping[str, dict[str, Skill]] = field(default_factory=dict)
    task_versions: Mapping[str, str] = field(default_factory=dict)  # of the tasks that Chains may name
    bank: ConversationBank | None = None

    def config_under(self, layers: Sequence[Layer]) -> RolloutConfig:
        """Its version covers the tasks that these layers chain from the same environment."""
        chained = [self.task_versions.get(each.task_id) for each in layers if isinstance(each, Chain) and not each.env]
        return replace(self.config, others={**self.config.others, "": digest(chained)})

    def rollout(self, stage: str, task: Task, index: int = 0) -> Rollout:
        skills = self.skills.get(task.id, {})
        return Rollout(self.config, stage, self.round, task, index, self.arm, skills=skills, bank=self.bank)


def evaluation_seed(seed: int, task_id: str) -> int:
    """That of the same rollout in a run, for an evaluation outside one."""
    return seed_from(("evaluate", seed, 1, task_id, None, 0))


def without_own_skills(agent: ArmAgent, source_tasks: Mapping[str, str]) -> ArmAgent:
    """Words that come from one task alone would win it from memory, and hide that the agent has not learnt."""

    def is_own(skill: Skill, task_id: str) -> bool:
        return not skill.data and set(map(source_tasks.get, skill.sources)) == {task_id}

    skills = {
        task_id: {key: skill for key, skill in given.items() if not is_own(skill, task_id)}
        for task_id, given in agent.skills.items()
    }
    return replace(agent, skills=skills)


def graded_by_task(rows: Iterable[EpisodeRow]) -> defaultdict[str, list[Episode]]:
    """Each task's wins and losses, in a fixed order. Errors say nothing about the agent, and are left out."""
    grouped = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.episode_id):
        if row.record.graded:
            grouped[row.task_id].append(row.record)
    return grouped


def require_some_graded(rows: Sequence[EpisodeRow]) -> None:
    if rows and not any(row.record.graded for row in rows):
        raise EnvrigError(
            f"all {len(rows)} episodes ended in an error. The first, on {rows[0].task_id}:\n{rows[0].error}"
        )
