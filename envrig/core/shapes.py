"""Agents in Python, whatever their shape."""

import asyncio
import inspect
from typing import Any

from envrig.core.session import Session
from envrig.utils.errors import EnvrigError

_SHAPES = "a class with act(self, session), a class with play(self, session), or a function of (env, skills)"


def require_agent(given: Any) -> None:
    if not (hasattr(given, "act") or hasattr(given, "play") or _is_loop(given)):
        raise EnvrigError(f"{getattr(given, '__name__', given)!r} is no agent. It must be {_SHAPES}.")


def run_agent(given: Any, session: Session) -> None:
    """A class is built here, so that a crash in its constructor is the episode's."""
    agent = given() if isinstance(given, type) else given
    # One event loop for the episode, since an async client stays bound to the first that it meets.
    runner = asyncio.Runner()

    def finish(returned: Any) -> Any:
        return runner.run(returned) if inspect.iscoroutine(returned) else returned

    try:
        if hasattr(agent, "play"):
            finish(agent.play(session))
        elif hasattr(agent, "act"):
            while not session.done and (action := finish(agent.act(session))) is not None:
                session.step(action)
        else:
            finish(agent(session, session.skills))
    finally:
        runner.close()


def _is_loop(given: Any) -> bool:
    try:
        inspect.signature(given).bind("env", "skills")
    except (TypeError, ValueError):
        return False
    return not isinstance(given, type)
