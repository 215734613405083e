"""Play one episode, and grade it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from envrig.core.calls import Ask, Reply, Request, no_model
from envrig.core.interface import Environment
from envrig.core.records import Ending, Episode
from envrig.core.session import Session
from envrig.core.shapes import require_agent, run_agent
from envrig.core.skill import Skill
from envrig.core.supervision import Clock, EpisodeOver, Supervisor
from envrig.core.wrapped import wrap
from envrig.utils.errors import LayerError, format_exception
from envrig.utils.identity import seed_from


def play(
    agent: object,
    env: Environment,
    task_id: str,
    *,
    max_steps: int = 50,
    max_seconds: float | None = None,
    skills: Sequence[Skill] = (),
    seed: int = 0,
    ask: Ask = no_model,
) -> Episode:
    """Play one episode and grade it. A fault in the agent, a layer or the environment gives an `error` episode.

    The agent is a policy with `act`, an Agent, a class of either, or a function of (env, skills).
    `max_seconds` limits the agent's own time, without what the environment and `ask` take.
    """
    require_agent(agent)
    started = time.perf_counter()
    episode, wrapped = Episode(task_id, env.task(task_id).goal, seed), wrap(env)
    calls: list[tuple[Request, Reply]] = []

    def noting(request: Request) -> Reply:
        calls.append((request, reply := ask(request)))
        return reply

    try:
        wrapped.reset(task_id, seed)
        clock = Clock() if max_seconds is None else Supervisor(max_seconds)
        session = Session(wrapped, max_steps, skills, seed_from(seed, "agent"), noting, clock)
        ending, late = _let_play(agent, session, clock)
        episode = replace(episode, verdict=wrapped.verdict(), ending=ending, late_error=late)
    except KeyboardInterrupt:
        raise
    except BaseException as fault:
        episode = replace(episode, error=format_exception(), layer_fault=isinstance(fault, LayerError))
    finally:
        wrapped.stop()
    return replace(
        episode,
        opening=wrapped.opening,
        steps=tuple(wrapped.steps),
        seconds=time.perf_counter() - started,
        calls=tuple(reply.call_id for _, reply in calls),
        tokens=sum(reply.tokens for request, reply in calls if not request.check),
    )


def _let_play(agent: object, session: Session, clock: Clock) -> tuple[Ending, str | None]:
    """Why the episode ended, and what the agent raised after that, which cannot change the verdict."""
    late = None
    try:
        clock.run(partial(run_agent, agent, session))
    except KeyboardInterrupt:
        raise
    except BaseException as raised:
        if not session.done:
            raise
        late = None if _is_our_stop(raised) else format_exception()
    if session.fault:
        raise session.fault
    return session.ending or "gave_up", late


def _is_our_stop(raised: BaseException | None) -> bool:
    """Frameworks wrap it in errors of their own."""
    if raised is None or isinstance(raised, EpisodeOver):
        return raised is not None
    grouped = raised.exceptions if isinstance(raised, BaseExceptionGroup) else ()
    return any(map(_is_our_stop, (raised.__cause__ or raised.__context__, *grouped)))
