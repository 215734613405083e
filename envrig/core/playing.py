"""Play one episode, and grade it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from envrig.core.agents import needs_own_thread, require_agent, run_agent
from envrig.core.calls import Ask, CallLog, Reply, Request, logging_calls
from envrig.core.interface import Environment
from envrig.core.records import Ending, Episode
from envrig.core.session import Recall, Session
from envrig.core.skill import Skill
from envrig.core.supervision import Clock, EpisodeOver, Supervisor
from envrig.core.wrapped import wrap
from envrig.utils.errors import LayerError, format_exception
from envrig.utils.identity import seed_from

# Its time stands still during a call, so nothing else would stop an agent that calls its model for ever.
MAX_CALLS_PER_STEP = 50


def play(
    agent: object,
    env: Environment,
    task_id: str,
    *,
    max_steps: int = 50,
    max_seconds: float | None = None,
    skills: Sequence[Skill] = (),
    seed: int = 0,
    ask: Ask | None = None,
    recall: Recall | None = None,
) -> Episode:
    """Play one episode and grade it. An exception in the agent, a layer or the environment gives an `error` episode.

    Args:
        agent: A policy with `act`, an Agent, a class of either, or a function of (env, skills). It may be async.
        env: The environment, wrapped or not.
        task_id: The task to play.
        max_steps: After so many, the episode is graded as it stands.
        max_seconds: Limits the agent's own time, without what the environment and a Model take.
        skills: What the agent gets as `session.skills`.
        seed: For the environment's noise and the agent's randomness.
        ask: Answers the calls of an experiment's Models, in place of the experiment.
        recall: Given all that the user has said so far, returns the skills to add to `session.skills`.
    """
    require_agent(agent)
    started, agent_seed = time.perf_counter(), seed_from(seed, "agent")
    episode, wrapped = Episode(task_id, env.task(task_id).goal, seed), wrap(env)

    def report(request: Request) -> Reply:
        assert request.reported
        calls.finished.append((request, reply := calls.ask(request) if calls.ask else request.reported))
        return reply

    try:
        with logging_calls(ask, agent_seed, MAX_CALLS_PER_STEP * max_steps) as calls:
            wrapped.reset(task_id, seed)
            episode = replace(episode, instructions=wrapped.instructions, tools=tuple(wrapped.tools()))
            is_inline = max_seconds is None and not needs_own_thread(agent)
            clock = Clock() if is_inline else Supervisor(max_seconds, calls)
            session = Session(wrapped, max_steps, skills, agent_seed, report, clock, recall)
            ending, late = _let_play(agent, session, clock, calls)
            verdict = wrapped.verdict()
        episode = replace(episode, verdict=verdict, ending=ending, late_error=late)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        episode = replace(episode, error=format_exception(), layer_fault=isinstance(error, LayerError))
    finally:
        wrapped.stop()
    # Threads finish in any order.
    made = sorted(calls.finished, key=lambda call: (call[0].role, call[0].index, call[1].call_id))
    costs = [reply.cost for request, reply in made if not request.check]
    return replace(
        episode,
        cost=sum(filter(None, costs)) if costs and None not in costs else None,
        opening=wrapped.opening,
        steps=tuple(wrapped.steps),
        seconds=time.perf_counter() - started,
        calls=tuple(reply.call_id for _, reply in made),
        tokens=sum(reply.tokens for request, reply in made if not request.check),
    )


def _let_play(agent: object, session: Session, clock: Clock, calls: CallLog) -> tuple[Ending, str | None]:
    """Why the episode ended, and what the agent raised after that, which cannot change the verdict."""
    late, calls.is_decided = None, lambda: session.done
    try:
        clock.run(partial(run_agent, agent, session))
    except KeyboardInterrupt:
        raise
    except BaseException as raised:
        if not (session.done or calls.is_exhausted):
            raise
        late = None if _is_our_stop(raised) else format_exception()
    calls.is_decided = None  # the verifier's own calls are yet to come
    if session.fault:
        raise session.fault
    return session.ending or ("time" if calls.is_exhausted else "gave_up"), late


def _is_our_stop(raised: BaseException | None) -> bool:
    """Frameworks wrap it in errors of their own."""
    if raised is None or isinstance(raised, EpisodeOver):
        return raised is not None
    grouped = raised.exceptions if isinstance(raised, BaseExceptionGroup) else ()
    return any(map(_is_our_stop, (raised.__cause__ or raised.__context__, *grouped)))
