"""Skills earn their place: the agent plays unwrapped training tasks with them, and what harms leaves."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean

from envrig.core import Task
from envrig.method.curation import Dropped
from envrig.method.rollouts import ArmAgent, Rollout
from envrig.method.rows import EpisodeRow, SkillRow
from envrig.method.stats import chance_of_lead
from envrig.runner.runner import Runner
from envrig.utils.identity import digest

HARMFUL = 0.05  # the chance of so many losses, under which a skill or a whole bank counts as harmful
_MIN_PAIRS = 15  # with fewer, even a skill that always loses would seldom show that
_BETTER_FORM = 0.25  # it takes less proof, since a wrong choice between two good banks costs little
_WHOLE = "all kinds"


@dataclass
class SkillTests:
    """One arm's tests in one round.

    Attributes:
        agent_with: The arm's agent with a bank, for one task.
        played: Every rollout so far.
    """

    runner: Runner
    agent_with: Callable[[Sequence[SkillRow], Task], ArmAgent]
    tasks: Sequence[Task]
    played: list[EpisodeRow] = field(default_factory=list)
    _draws: int = 0

    def select(
        self, bank: Sequence[SkillRow], before: Sequence[SkillRow], baseline: Sequence[EpisodeRow], rollouts: int
    ) -> tuple[list[SkillRow], list[Dropped]]:
        """Half of the rollouts look for harmful skills. The rest pick a form, which must not lose to `before`."""
        harmful = self._harmful(bank, pairs) if (pairs := rollouts // 4) >= _MIN_PAIRS else {}
        sound = [row for row in bank if row.skill_id not in harmful]
        best, reason = self._best_form(sound, before, baseline, rollouts - len(self.played))
        staying = {row.skill.fingerprint for row in best}
        left = [row for row in bank if row.skill.fingerprint not in staying]
        return best, [Dropped(row.skill, harmful.get(row.skill_id, reason)) for row in left]

    def _harmful(self, bank: Sequence[SkillRow], pairs: int) -> dict[str, str]:
        """Each pair plays a random half of the bank against the other half, and so tests every skill at once."""
        jobs = []
        for task, index in self._next_draws(pairs):
            shuffled = random.Random(digest(task.id, index)).sample(list(bank), len(bank))
            jobs += [
                self._rollout(half, task, index, f"half {n}") for n, half in enumerate((shuffled[::2], shuffled[1::2]))
            ]
        rows = self._play(jobs)
        decided = [
            (set(won.skill_ids), set(lost.skill_ids))
            for one, other in zip(rows[::2], rows[1::2], strict=True)
            for won, lost in ((one, other), (other, one))
            if won.outcome == "success" and lost.outcome == "failure"
        ]
        found: dict[str, str] = {}
        while decided:
            wins, losses = (Counter(key for pair in decided for key in pair[side]) for side in (0, 1))
            worst = min(sorted(losses), key=lambda key: chance_of_lead(losses[key], wins[key]), default=None)
            if worst is None or chance_of_lead(losses[worst], wins[worst]) > HARMFUL:
                break
            found[worst] = (
                f"it seems to harm: the half of the bank with it won {wins[worst]} pairs, and lost {losses[worst]}"
            )
            decided = [pair for pair in decided if worst not in pair[1]]  # those losses are explained
        return found

    def _best_form(
        self, bank: list[SkillRow], before: Sequence[SkillRow], baseline: Sequence[EpisodeRow], rollouts: int
    ) -> tuple[list[SkillRow], str]:
        """The whole bank, one kind alone if that beats it, or else the bank `before`. And why the rest left."""
        kinds = sorted({row.skill.kind for row in bank})
        forms = {_WHOLE: bank} | {k: [row for row in bank if row.skill.kind == k] for k in kinds if len(kinds) > 1}
        played: dict[str, list[EpisodeRow]] = {name: [] for name in forms}
        racing = list(forms) if bank else []
        for share in (rollouts // 2, rollouts - rollouts // 2) if racing else ():
            draws = self._next_draws(share // len(racing))
            rows = iter(self._play([self._rollout(forms[name], *draw, name) for name in racing for draw in draws]))
            for name in racing:
                played[name] += islice(rows, len(draws))
            # The whole bank stays in the race, with the best of the single kinds.
            racing = [_WHOLE, *sorted(racing[1:], key=lambda name: -_win_rate(played[name]))[:1]]
        best = racing[-1] if racing else _WHOLE
        if chance_of_lead(*_split(_rates(played[best]), _rates(played[_WHOLE]))) > _BETTER_FORM:
            best = _WHOLE
        behind, ahead = _split(_rates(baseline), _rates(played[best]))
        if chance_of_lead(behind, ahead) <= HARMFUL:
            return list(before), f"its bank did worse than the one before on {behind} tasks, and better on {ahead}"
        won = {name: f"{sum(row.record.won for row in rows)} of {len(rows)}" for name, rows in played.items()}
        return forms[best], f"the kind {best} alone won {won[best]} rollouts, and all kinds together {won[_WHOLE]}"

    def _next_draws(self, count: int) -> list[tuple[Task, int]]:
        """The tasks in turn, each time with a new seed."""
        numbers, self._draws = range(self._draws, self._draws + count), self._draws + count
        return [(self.tasks[number % len(self.tasks)], number // len(self.tasks)) for number in numbers]

    def _rollout(self, bank: Sequence[SkillRow], task: Task, index: int, variant: str) -> Rollout:
        return replace(self.agent_with(bank, task).rollout("mine", task, index), variant=variant)

    def _play(self, jobs: Sequence[Rollout]) -> list[EpisodeRow]:
        self.played += (rows := self.runner.run(jobs))
        return rows


def _win_rate(rows: Sequence[EpisodeRow]) -> float:
    return fmean([row.record.won for row in rows if row.record.graded] or [0])


def _rates(rows: Sequence[EpisodeRow]) -> dict[str, float]:
    outcomes = defaultdict(list)
    for row in rows:
        if row.record.graded:
            outcomes[row.task_id].append(row.record.won)
    return {task_id: fmean(each) for task_id, each in outcomes.items()}


def _split(one: Mapping[str, float], other: Mapping[str, float]) -> tuple[int, int]:
    """On how many tasks the one is ahead, and on how many behind."""
    leads = [one[task_id] - other[task_id] for task_id in one.keys() & other.keys()]
    return sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
