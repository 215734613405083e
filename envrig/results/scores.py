"""How one agent did on the scored tasks: in an evaluation, or as an arm of a run."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Self

from envrig.core.calls import OWN_MODEL
from envrig.method.stats import Estimate, Score, pass_k, rate_interval
from envrig.params.arms import RESHAPED
from envrig.results.store.query import open_store
from envrig.results.store.results import LAST_SCORED, is_scripted, stored_arms
from envrig.results.summary import Grid, shown
from envrig.results.tables import dollars
from envrig.utils.errors import EnvrigError, suggest

_MAX_K = 8
_ROLLOUTS = f"SELECT seed, task_id, outcome, steps, tokens, cost {LAST_SCORED.format('')} ORDER BY task_id, seed"
_AGENT = f"""WITH scored AS ({LAST_SCORED.format("")}) SELECT (
    SELECT string_agg(DISTINCT model, ', ' ORDER BY model) FROM llm_calls SEMI JOIN scored USING (episode_id)
    WHERE model <> '{OWN_MODEL}'
), EXISTS (FROM episode_skills SEMI JOIN scored USING (episode_id))"""


class Rollout(NamedTuple):
    seed: int
    task_id: str
    outcome: str
    steps: int
    tokens: int
    cost: float | None


@dataclass(frozen=True)
class Scores:
    """`versions` tell apart two tasks of one id. Where `is_trained`, each seed has a bank of its own."""

    name: str
    rollouts: Sequence[Rollout]
    versions: dict[str, tuple[str, str]]
    verifier: str = ""
    params: dict[str, Any] | None = None
    is_trained: bool = False
    is_scripted: bool = False
    store: Path = Path()
    arm: str = ""
    agent: str = ""

    @classmethod
    def read(cls, path: Path, name: str, arm: str | None = None) -> Self:
        with open_store(path) as store:
            played = store.execute("SELECT DISTINCT arm FROM episodes WHERE stage = 'evaluate' ORDER BY ALL")
            if not (arms := [each for (each,) in played.fetchall()]):
                raise EnvrigError(f"'{name}' has no scored episodes. Make some with `envrig eval` or `envrig run`.")
            if (arm := arm or (RESHAPED if RESHAPED in arms else arms[0])) not in arms:
                raise EnvrigError(f"'{name}': there is no arm '{arm}'. {suggest(arm, arms)}")
            rollouts = list(map(Rollout._make, store.execute(_ROLLOUTS, {"arm": arm}).fetchall()))
            tasks = store.execute("SELECT task_id, goal, version FROM tasks").fetchall()
            [(verifier, params)] = store.execute("SELECT verifier_version, params FROM runs").fetchall()
            models, has_skills = store.execute(_AGENT, {"arm": arm}).fetchall()[0]
            trained, scripted = stored_arms(store)[arm].bank is not None, is_scripted(store)
        scored = {each.task_id for each in rollouts}
        versions = {task_id: (goal, version) for task_id, goal, version in tasks if task_id in scored}
        agent = (models or json.loads(params).get("agent", {}).get("kind", "")) + ", with skills" * has_skills
        return cls(name, rollouts, versions, verifier, json.loads(params), trained, scripted, path, arm, agent)

    @cached_property
    def graded(self) -> list[Rollout]:
        return [each for each in self.rollouts if each.outcome != "error"]

    @cached_property
    def wins(self) -> dict[str, dict[int, bool]]:
        """By task and seed. An error is neither a win nor a loss."""
        found: defaultdict[str, dict[int, bool]] = defaultdict(dict)
        for each in self.graded:
            found[each.task_id][each.seed] = each.outcome == "success"
        return dict(found)

    @property
    def errors(self) -> int:
        return len(self.rollouts) - len(self.graded)

    @property
    def banks(self) -> set[int]:
        """The seeds that have each trained one."""
        return {each.seed for each in self.graded} if self.is_trained else set()

    @property
    def scores(self) -> list[Score]:
        return [Score(each.seed, each.task_id, each.outcome == "success") for each in self.graded]

    @property
    def success(self) -> Estimate | None:
        return rate_interval(self.scores, self.is_trained) if self.graded else None

    def with_errors_as_losses(self) -> Self:
        lost = (each._replace(outcome="failure") if each.outcome == "error" else each for each in self.rollouts)
        return replace(self, rollouts=list(lost))

    @property
    def pass_k(self) -> dict[int, float]:
        """For each k, over the tasks that have so many graded rollouts."""
        counts = [(sum(won.values()), len(won)) for won in self.wins.values()]
        most = min(max((count for _, count in counts), default=0), _MAX_K)
        return {k: fmean(pass_k(*each, k) for each in counts if each[1] >= k) for k in range(1, most + 1)}

    @property
    def per_episode(self) -> dict[str, float | None]:
        """Means of steps, tokens and usd. What nobody has counted is None."""
        steps, tokens = (fmean([getattr(each, key) for each in self.graded] or [0]) for key in ("steps", "tokens"))
        costs = [each.cost for each in self.graded if each.tokens]
        usd = sum(filter(None, costs)) / len(self.graded) if costs and None not in costs else None
        return {"steps": steps, "tokens": tokens or None, "usd": usd}


def scores_grid(sides: Sequence[Scores]) -> Grid:
    def column(side: Scores) -> list[str]:
        means, passing = side.per_episode, side.pass_k
        return [
            side.agent,
            f"{len(side.wins):,}",
            f"{len(side.rollouts):,}",
            f"{side.errors:,}",
            shown(side.success, 100),
            *[shown(side.with_errors_as_losses().success, 100)] * has_errors,
            *(f"{100 * passing[k]:.1f}" if k in passing else "-" for k in ks),
            f"{means['steps']:.1f}",
            "unknown" if means["tokens"] is None else f"{means['tokens']:,.0f}",
            dollars(means["usd"]),
        ]

    has_errors = any(side.errors for side in sides)
    ks = range(2, max(len(side.pass_k) for side in sides) + 1)
    titles = ["agent", "tasks", "episodes", "errors", "success % [95%]", *["with errors as losses"] * has_errors]
    titles += [f"pass^{k} %" for k in ks]
    titles += [f"{what} an episode" for what in ("steps", "tokens", "cost")]
    rows = [list(row) for row in zip(titles, *map(column, sides), strict=True)]
    return Grid(["", *(side.name for side in sides)], rows)
