"""What a rollout and a question cost in an earlier run, and how far off so small a sample may be."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from envrig.core.skill import Skill, as_prompt
from envrig.experiment.setup import Setup
from envrig.experiment.stage_costs import UNKNOWN, Cost, Units
from envrig.method.stats import share_interval
from envrig.params import RESHAPED
from envrig.results.store.query import Row, fetch_rows, open_store
from envrig.results.store.results import UNFINISHED, stored_params
from envrig.runner.budget import Spent
from envrig.utils.masking import masked_settings
from envrig.utils.sizes import CHARACTERS_PER_TOKEN, tokens_in

_OTHER_CODE = 2  # the factor by which an edit is taken to change an episode's cost
_UNSEEN_SKILLS = 3  # times Chao's estimate, which is a lower bound
_ERRORS = 2  # standard errors, on either side
_CHARACTERS_PER_REAL_TOKEN = 4
_EPISODES = """SELECT episode_id, stage, seed, arm, task_id, steps, seconds, tokens,
    episode_id IN (SELECT episode_id FROM episode_skills WHERE relation = 'retrieved') AS has_skills
FROM episodes WHERE round = 1 AND outcome <> 'error'"""
_CALLS = """SELECT episode_id, stage, arms, role, model, count(*) AS calls, sum(seconds) AS seconds,
    avg(prompt_tokens) AS prompt, avg(cached_tokens) AS cached, avg(completion_tokens) AS completion
FROM llm_calls WHERE round = 1 AND role <> 'check' GROUP BY ALL"""
_SKILLS = f"SELECT seed, title, when_to_use, content, kind, support FROM skills WHERE round = 1 AND arm = '{RESHAPED}'"


@dataclass(frozen=True)
class Pilot:
    """The first round of a run with the same environment and agent. Its calls are priced as they would be now."""

    setup: Setup
    episodes: list[Row]
    calls: list[Row]
    skills: list[Row]
    params: dict[str, Any]
    has_other_code: bool

    @classmethod
    def read(cls, setup: Setup, path: Path) -> Self | None:
        if not path.is_file():
            return None
        with open_store(path) as store:
            params, episodes = stored_params(store), fetch_rows(store, _EPISODES)
            columns = {name for name, *_ in store.execute("DESCRIBE llm_calls").fetchall()}
            calls = fetch_rows(store, _CALLS if "arms" in columns else _CALLS.replace("arms,", "[arm] AS arms,"))
            versions = str(store.execute("SELECT verifier_version, model_version FROM runs").fetchall())
            is_same = setup.verifier.split()[-1] in versions and setup.role("agent").version in versions
            pilot = cls(setup, episodes, calls, fetch_rows(store, _SKILLS), params, not is_same)
        now = masked_settings(setup.params.model_dump(mode="json"))
        is_alike = pilot.training > 0 and _what_plays(params) == _what_plays(now)
        is_silent = setup.role("agent").is_unmetered and not any(each["tokens"] for each in episodes)
        return pilot if is_alike and not is_silent else None

    @property
    def training(self) -> int:
        return len(self._trained_on)

    @property
    def is_this_run(self) -> bool:
        """Whether the journal has its work for the run that is being estimated."""
        now, keys = self.setup.params, ("env", "seeds", "rounds", "baseline", "retrieval", "review")
        same = masked_settings(now.model_dump(mode="json", include=set(keys))) == {k: self.params.get(k) for k in keys}
        roles = all(self._had_model_of(role) or not any(self._calls_of(role)) for role in ("designer", "miner"))
        return same and roles and self._has_same_search and not self.has_other_code

    @property
    def paid(self) -> Spent:
        return self._sum(self.calls).spent

    def units(self, low: Units, high: Units, training: int) -> tuple[Units, list[tuple[Units, Units]]]:
        """The likeliest, and both ends for each source of error. `low` and `high` stand for what was not measured."""
        costs = self._episode_costs()
        bare = [each for each in self.episodes if each["stage"] == "baseline" or each["arm"] == "none"]
        tried = [each for each in self.episodes if (each["stage"], each["arm"]) == ("validate", RESHAPED)]
        helped = [each for each in self.episodes if each["has_skills"] and each["stage"] == "evaluate"]
        rollout = _mean(costs[each["episode_id"]] for each in bare)
        ends: dict[str, tuple[Any, Any]] = {}
        measured: dict[str, Any] = {
            "rollout": rollout,
            "wrapped_rollout": _mean(costs[each["episode_id"]] for each in tried) if tried else rollout,
            "scoring": {arm: _between(low.scoring[arm], high.scoring[arm]) for arm in low.scoring},
        }
        skilled = _mean(costs[each["episode_id"]] for each in helped) if helped else rollout
        ends["skilled"] = skilled, skilled + self._of_further_skills(helped or bare, training, bool(helped))
        per_task = defaultdict[tuple[int, str], int](int)
        for each in tried:
            per_task[each["seed"], each["task_id"]] += 1
        if UNFINISHED not in self.params:
            share = share_interval(len(per_task) / self.training, self.training, confidence=0.9)
            ends["share_wrapped"] = share.low, share.high
            measured |= self._questions(len(per_task))
        if UNFINISHED not in self.params and len(per_task) > 1 and self._has_same_search:
            trials, error = fmean(per_task.values()), _error_factor(list(per_task.values()))
            ends["trials"] = trials / error, min(trials * error, max(high.trials, trials))
        for name in ("share_wrapped", "trials", "diagnosing", "designing", "revising", "mining"):
            if name not in measured:
                ends.setdefault(name, (getattr(low, name), getattr(high, name)))
        likeliest = Units(**measured, **{name: _between(*pair) for name, pair in ends.items()})
        by_task = defaultdict(list)
        for each in bare:
            by_task[each["task_id"]].append(costs[each["episode_id"]].tokens)
        error = _error_factor(list(map(fmean, by_task.values())))
        error *= _OTHER_CODE if self.has_other_code else 1
        sources = [(replace(likeliest, **{name: a}), replace(likeliest, **{name: b})) for name, (a, b) in ends.items()]
        sources.append((replace(likeliest, scoring=low.scoring), replace(likeliest, scoring=high.scoring)))
        return likeliest, [
            *sources,
            (_with_longer_episodes(likeliest, 1 / error), _with_longer_episodes(likeliest, error)),
        ]

    @property
    def _trained_on(self) -> set[tuple[int, str]]:
        return {(each["seed"], each["task_id"]) for each in self.episodes if each["stage"] == "baseline"}

    @property
    def _has_same_search(self) -> bool:
        keys = "objective", "search_rollouts", "rollouts", "max_revisions"
        return all(self.params["designer"].get(key) == getattr(self.setup.params.designer, key) for key in keys)

    def _episode_costs(self) -> dict[str, Cost]:
        """A user's and a judge's calls belong to no one episode, so all share them."""
        shared = self._sum(each for each in self.calls if each["role"] in self.setup.env_models) * (
            1 / len(self.episodes)
        )
        costs = {each["episode_id"]: Cost(1, each["seconds"], shared.spent) for each in self.episodes}
        for each in self.calls:
            if each["episode_id"] in costs:
                costs[each["episode_id"]] += replace(self._sum([each]), seconds=0)
        return costs

    def _questions(self, wrapped: int) -> dict[str, Any]:
        """Of the designer and the miner, where those had the model that they have now."""
        found: dict[str, Any] = {}
        if wrapped and self._had_model_of("designer"):
            for name, stage in (("diagnosing", "cluster"), ("designing", "generate"), ("revising", "validate")):
                asked = (each for each in self._calls_of("designer") if each["stage"] == stage)
                found[name] = self._sum(c for c in asked if stage == "cluster" or RESHAPED in c["arms"]) * (1 / wrapped)
        if self._had_model_of("miner") and not any(arm.miner for arm in self.setup.params.arms.values()):
            mining = self._sum(each for each in self._calls_of("miner") if RESHAPED in each["arms"])
            found["mining"] = dict.fromkeys(self.setup.params.trained_arms, mining * (1 / self.training))
        return found

    def _of_further_skills(self, episodes: Sequence[Row], training: int, had_skills: bool) -> Cost:
        """What an episode costs more if the bank grows with the tasks, up to what the agent can be given."""
        params, seeds = self.setup.params, len({seed for seed, _ in self._trained_on})
        if not (self.setup.role("agent").model or self.setup.role("agent").is_unmetered):
            return Cost()
        skills = [Skill(each["title"], each["when_to_use"], each["content"], each["kind"]) for each in self.skills]
        given, most = 0.0, float(params.retrieval.whole_bank_tokens)
        if skills and had_skills:
            each_one = tokens_in(as_prompt(skills)) / len(skills)
            most = max(most, each_one * params.retrieval.top_k * len({skill.kind for skill in skills}))
            given = min(each_one * len(skills) / seeds, most)
            most = min(most, each_one * min(len(skills) / seeds + self._new_skills(training), params.miner.max_skills))
        played = {each["episode_id"] for each in episodes}
        calls = sum(each["calls"] for each in self.calls if each["episode_id"] in played) / len(played)
        further = max(most - given, 0) * CHARACTERS_PER_TOKEN / _CHARACTERS_PER_REAL_TOKEN
        call = {"role": "agent", "calls": calls, "seconds": 0, "prompt": further, "cached": 0, "completion": 0}
        return self._sum([call])

    def _new_skills(self, training: int) -> float:
        """The most that further tasks add. Skills that two tasks gave show that there are only so many (Chao, 1984)."""
        seeds = len({each["seed"] for each in self.skills})
        once, twice = (sum(each["support"] == count for each in self.skills) / seeds for count in (1, 2))
        at_this_rate = (once + 1) * max(training * seeds / self.training - 1, 0)
        return min(at_this_rate, _UNSEEN_SKILLS * (once + 1) ** 2 / (2 * twice)) if twice else at_this_rate

    def _calls_of(self, role: str) -> Iterator[Row]:
        return (each for each in self.calls if each["role"] == role)

    def _had_model_of(self, role: str) -> bool:
        model = self.setup.role(role).model  # type: ignore[arg-type]
        return {each["model"] for each in self._calls_of(role)} == ({model.model} if model else set())

    def _sum(self, calls: Iterable[Row]) -> Cost:
        total = Cost()
        for each in calls:
            price = (endpoint := self.setup.endpoints.get(each["role"])) and endpoint.price
            usd = price.of(each["prompt"], each["cached"], each["completion"]) if price else UNKNOWN
            total += Cost(0, each["seconds"] or 0, Spent(each["prompt"] + each["completion"], usd) * each["calls"])
        return total


def _what_plays(params: dict[str, Any]) -> object:
    agent, env = params["agent"], params["env"]
    llm = params["llm"] | agent["llm"]
    return env["bridge"], env["data"], env["max_steps"], agent["kind"], agent["command"], llm["model"], llm["sampling"]


def _mean(costs: Iterable[Cost]) -> Cost:
    return sum(every := list(costs), Cost()) * (1 / len(every))


def _between(low: Any, high: Any) -> Any:
    return {key: _between(low[key], high[key]) for key in low} if isinstance(low, dict) else (low + high) * 0.5


def _error_factor(values: Sequence[float]) -> float:
    """By which the true mean may lie above or below that of these."""
    if len(values) < 2 or not fmean(values):
        return 2 if any(values) else 1
    return math.exp(_ERRORS * stdev(values) / math.sqrt(len(values)) / fmean(values))


def _with_longer_episodes(units: Units, times: float) -> Units:
    return replace(
        units, **{name: getattr(units, name).larger(times) for name in ("rollout", "wrapped_rollout", "skilled")}
    )
