"""The files that EnvHarness's reference code writes. Each model is one kind of record, and gives its rows."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field, JsonValue

from envrig.core import Action, Episode, Layer, Observation, Skill, Stage, Step, Verdict, Wrapper
from envrig.logs.importing.adapter import as_contract, flaws_of
from envrig.method.rows import EpisodeRow, SkillRow, WrapperRow, episode_row
from envrig.utils.identity import digest

Imported = EpisodeRow | SkillRow | WrapperRow


class _Action(BaseModel):
    name: str
    kwargs: dict[str, JsonValue] = {}

    @property
    def ours(self) -> Action:
        return Action(self.name, self.kwargs)


class _Layers(BaseModel):
    """A Setup's actions, a Rules class, or the one inside the other."""

    actions: list[_Action] = Field([], validation_alias=AliasChoices("actions", "in_env_actions"))
    code: str | None = Field("", validation_alias=AliasChoices("rules_code", "mutation_code"))
    rationale: str = ""

    @property
    def rules(self) -> str:
        return self.code if self.code and self.code.strip() else ""

    def layers(self) -> list[Layer]:
        stage = [Stage(actions=[action.ours for action in self.actions])] if self.actions else []
        return [*stage, *([as_contract(self.rules)] if self.rules else [])]


def _wrapper(task_id: str, parts: Sequence[_Layers], evidence: str, flaws: Sequence[str] = ()) -> WrapperRow:
    layers = Wrapper(layers=[layer for part in parts for layer in part.layers()]).layers
    samples = [action.ours for part in parts for action in part.actions]
    flaws = [*flaws, *(flaw for part in parts if part.rules for flaw in flaws_of(part.rules, samples))]
    return WrapperRow(
        task_id,
        digest("imported", task_id, list(_identity(parts))),
        layers,
        expected=parts[0].rationale,
        status="flagged" if flaws else "imported",
        reason="; ".join(flaws) or evidence,
    )


def _identity(parts: Sequence[_Layers]) -> Iterator[tuple[list[_Action], str | None]]:
    """An item for each layer, so that a candidate in a trace and its checkpoint are known for the same wrapper."""
    for part in parts:
        if part.actions:
            yield part.actions, None
        if part.rules:
            yield [], part.rules.strip()


class _Harness(BaseModel):
    type: Literal["setup", "rules"]
    state: _Layers


class _Env(BaseModel):
    type: str
    state: dict[str, Any] = {}


class Checkpoint(BaseModel):
    schema_version: Literal[1]
    env: _Env
    harnesses: list[_Harness]
    metadata: dict[str, Any] = {}

    def rows(self) -> Iterator[Imported]:
        best_effort = self.metadata.get("best_effort")
        flaws = ["the reference saved it as a best effort, and never accepted it"] if best_effort else []
        parts = [harness.state for harness in self.harnesses]
        if any(part.layers() for part in parts):
            yield _wrapper(f"seed-{self.env.state.get('reset_seed')}", parts, f"a checkpoint of {self.env.type}", flaws)


class CorpusEntry(_Layers):
    game_file: str

    def rows(self) -> Iterator[Imported]:
        if self.layers():
            # The last three folders are the id that our own bridge gives such a game.
            folders = PurePosixPath(self.game_file.replace("\\", "/")).parent.parts
            yield _wrapper("/".join(folders[-3:]) or self.game_file, [self], "an entry of a corpus")


class _Observation(BaseModel):
    text: str = ""


class _Step(BaseModel):
    raw_action: _Action
    blocked_reason: str | None = None
    filtered_action: _Action | None = None
    filtered_observation: _Observation | None = None

    def ours(self, turn: int, wrapped: bool) -> Step:
        """The reference keeps only the agent's side, so the environment's is known only without a wrapper."""
        action, seen = self.raw_action.ours, Observation((self.filtered_observation or _Observation()).text)
        if self.filtered_action is None:
            return Step(action, altered=seen, changed_by=("contract",), turn=turn)
        return Step(action, action, None if wrapped else seen, seen if wrapped else None, turn=turn)


class Trace(BaseModel):
    episode_id: str
    rollout_seed: int | None = None
    candidate: _Layers | None = None
    kind: Literal["baseline", "exploration", "accepted"] = "accepted"
    success: bool
    error: str | None = None
    steps: list[_Step] = []
    duration_steps: int = 0

    def rows(self) -> Iterator[Imported]:
        task_id, wrapper = f"seed-{self.rollout_seed}", None
        if self.candidate and self.candidate.layers():
            said = "accepted" if self.kind == "accepted" else "tried"
            yield (wrapper := _wrapper(task_id, [self.candidate], f"the reference {said} it"))
        steps = tuple(
            step.ours(turn, bool(self.candidate and self.candidate.code)) for turn, step in enumerate(self.steps)
        )
        verdict = None if self.error else Verdict.of(self.success)  # the reference counts an error as a loss
        episode = Episode(task_id, "", 0, None, steps, verdict, self.error, id=digest("import", self.episode_id))
        yield episode_row(
            episode,
            "import",
            source="envharness",
            wrapper_id=wrapper and wrapper.wrapper_id,
            steps=len(steps) or self.duration_steps,
        )


class BankItem(BaseModel):
    title: str
    description: str
    content: str
    source: dict[str, Any] | None = None

    def rows(self) -> Iterator[Imported]:
        ids = (value for key, value in (self.source or {}).items() if key.endswith("episode_id") and value)
        skill = Skill(self.title, self.description, self.content, sources=tuple(digest("import", each) for each in ids))
        # Their embeddings come from a model that is not recorded, so they are of no use beside ours.
        yield SkillRow(digest("imported", skill.fingerprint), None, None, None, skill, [])


Record = Checkpoint | CorpusEntry | Trace | BankItem
_BY_KEY: dict[str, type[Record]] = {
    "harnesses": Checkpoint,
    "game_file": CorpusEntry,
    "candidate_id": Trace,
    "embedding": BankItem,
}


def kind_of(record: dict[str, Any]) -> type[Record] | None:
    return next((kind for key, kind in _BY_KEY.items() if key in record), None)


def is_bookkeeping(record: dict[str, Any]) -> bool:
    """The event log and the baseline cache, which hold nothing that the traces don't."""
    return {"ts", "iso", "kind"} <= record.keys() or {"key", "params", "result"} <= record.keys()
