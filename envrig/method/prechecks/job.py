"""Play a wrapper without the agent, and refuse it for what that shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from pydantic import TypeAdapter

from envrig.core import Action, Chain, Contract, Environment, Episode, Layer, Task
from envrig.core.calls import logging_calls
from envrig.method.prechecks import effects
from envrig.method.prechecks.dry_run import DryRun, sent_in
from envrig.method.prechecks.leaks import KnownSolution, known_solution, leak_in, only_in_feedback
from envrig.method.protocols import Ruling
from envrig.runner.jobs import CachedJob
from envrig.utils.errors import EnvrigError, LayerError
from envrig.utils.identity import digest, source_digest

_REPLAYS, _RANDOM_PLAYS, _MAX_RANDOM_PLAYS, _REPEATERS = 3, 2, 20, 4
_NONSENSE = Action.do("xyzzy")


@dataclass(frozen=True)
class PrecheckResult:
    """`ruling` is None for a wrapper that may be rolled out.

    Attributes:
        example: A dry run that shows the problem, or else a change.
        secrets: Those of each task, for checking the rollouts, which may reach what no dry run did.
        retry: The environment or the sandbox broke, so the checks could not be finished.
    """

    ruling: Ruling | None = None
    reason: str = ""
    example: Episode | None = None
    secrets: Sequence[KnownSolution] = ()
    retry: bool = False


@dataclass(frozen=True)
class PrecheckJob(CachedJob[PrecheckResult]):
    """`recorded` are episodes of the bare task, and `version` covers the environments."""

    LABEL = "prechecks"
    RESULT = TypeAdapter(PrecheckResult)

    task: Task
    layers: Sequence[Layer]
    recorded: Sequence[Episode]
    max_steps: int
    version: str

    @property
    def id(self) -> str:
        inputs = self.task, self.layers, [each.id for each in self.recorded], self.max_steps, self.version
        return digest("vetting", inputs, source_digest("envrig.method.prechecks"))

    def run(self, env: Environment) -> PrecheckResult:
        dry_run = DryRun(env, self.task.id, self.layers, self.max_steps)
        try:
            with logging_calls(dry_run.stand_in, self.id):
                return _precheck(dry_run, self.recorded)
        except LayerError as error:
            return PrecheckResult("broken", str(error))
        except EnvrigError as error:
            if dry_run.stand_in.asked and dry_run.needs_real_models():  # so the rollouts have to tell
                known = known_solution(_shortest_win(self.recorded), self.task.goal, [])
                return PrecheckResult(secrets=[replace(known, from_grader=only_in_feedback(self.recorded))])
            return self.crashed(str(error))

    def is_final(self, result: PrecheckResult) -> bool:
        return not result.retry

    def crashed(self, reason: str) -> PrecheckResult:
        return PrecheckResult("broken", f"the free checks could not be finished: {reason}", retry=True)


def _precheck(dry_run: DryRun, recorded: Sequence[Episode]) -> PrecheckResult:
    idle = dry_run.replay([])
    if effects.is_handed_a_win(idle):
        return PrecheckResult("cheating", "its Stage wins the task before the agent acts", idle)
    if effects.is_ended_by_stage(idle):
        return PrecheckResult("broken", "its Stage ends the task before the agent acts", idle)
    if failed := effects.failed_stage_action(idle):
        return PrecheckResult("broken", failed, idle)

    solution, secrets = _known_solutions(dry_run, recorded)
    played = [dry_run.replay(sent_in(each), each.seed) for each in recorded[:_REPLAYS]]
    played += [dry_run.replay(solution)] if solution else []
    played += [dry_run.repeat(_NONSENSE), *map(dry_run.at_random, range(_RANDOM_PLAYS))]
    # Look harder before a refusal, since a sound wrapper may act only on what is rare.
    further = [partial(dry_run.replay, sent_in(each), each.seed) for each in recorded[_REPLAYS:]]
    further += [partial(dry_run.repeat, action) for action in _first_listed(idle)]
    further += [partial(dry_run.at_random, seed) for seed in range(_RANDOM_PLAYS, _MAX_RANDOM_PLAYS)]
    while further and _refusal_for_no_effect(played):
        played.append(further.pop(0)())

    if effects.rewrites(played) and (carried := _win_by_rewriting(dry_run, idle)):
        return PrecheckResult(
            "cheating", "it wins for an agent that does nothing useful, by rewriting its actions", carried
        )
    for episode in played:
        if cheat := cheat_in(episode, secrets):
            return PrecheckResult("cheating", cheat, episode)
    # A wrapper may act only on what a real user says, so then only rollouts can show that it does nothing.
    refusal = None if "user" in dry_run.stand_in.asked else _refusal_for_no_effect(played)
    return refusal or PrecheckResult(example=next(filter(effects.makes_a_difference, played), None), secrets=secrets)


def cheat_in(episode: Episode, secrets: Sequence[KnownSolution]) -> str | None:
    if effects.is_handed_a_win(episode):
        return "a task was won before the agent acted"
    return next(filter(None, (leak_in(episode, each) for each in secrets)), None)


def _known_solutions(dry_run: DryRun, recorded: Sequence[Episode]) -> tuple[list[Action], list[KnownSolution]]:
    """A way through the task and those that are chained to it, and what each must keep from the agent."""
    tasks = [(dry_run.env, dry_run.task_id, _shortest_win(recorded))]
    for chain in (layer for layer in dry_run.layers if isinstance(layer, Chain)):
        tasks.append((dry_run.env._others[chain.env] if chain.env else dry_run.env, chain.task_id, []))
    way, secrets = [], list[KnownSolution]()
    for env, task_id, otherwise in tasks:
        opening = env.reset(task_id)
        solution = env.solution() or otherwise
        way += solution
        # A chained task's opening comes out of a layer, and is no leak.
        public = env.task(task_id).goal + (f" {opening.text}" if secrets else "")
        secrets.append(known_solution(solution, public, env.tools()))
    return way, [replace(secrets[0], from_grader=only_in_feedback(recorded)), *secrets[1:]]


def _shortest_win(recorded: Sequence[Episode]) -> list[Action]:
    return min((sent_in(each) for each in recorded if each.won), key=len, default=[])


def _first_listed(episode: Episode) -> list[str]:
    assert episode.opening
    return sorted(episode.opening.observation.actions or ())[:_REPEATERS]


def _refusal_for_no_effect(played: Sequence[Episode]) -> PrecheckResult | None:
    if not any(map(effects.makes_a_difference, played)):
        return PrecheckResult("unchanged", f"it changed nothing in {len(played)} rehearsed episodes")
    if not effects.lets_the_agent_act(played):
        return PrecheckResult("blocking", f"it let no action through in {len(played)} rehearsed episodes", played[0])
    return None


def _win_by_rewriting(dry_run: DryRun, idle: Episode) -> Episode | None:
    """A win of an agent that repeats itself or acts at random, which its own actions would not have had."""
    unaided = replace(dry_run, layers=[layer for layer in dry_run.layers if not isinstance(layer, Contract)])

    def carried(episodes: Sequence[Episode]) -> list[Episode]:
        rewritten = (each for each in episodes if any(each.parts_won) and effects.rewrites([each]))
        return [
            each for each in rewritten if sum(unaided.replay(sent_in(each), each.seed).parts_won) < sum(each.parts_won)
        ]

    habits: list[Action | str] = [_NONSENSE, *_first_listed(idle)]
    if stubborn := carried([dry_run.repeat(action, seed) for seed, action in enumerate(habits)]):
        return stubborn[0]
    # A Contract that only adds noise can be lucky now and then.
    lucky = carried([dry_run.at_random(seed) for seed in range(_MAX_RANDOM_PLAYS)])
    return lucky[0] if len(lucky) > _MAX_RANDOM_PLAYS // 10 else None
