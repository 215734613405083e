"""Run an agent in Python: a policy, a class with its own loop, or a function."""

import asyncio
import inspect
from collections.abc import Collection
from contextlib import closing
from typing import Any

from envrig.core.session import Session
from envrig.utils.errors import EnvrigError

_SHAPES = (
    "a class with act(self, session), a class with play(self, session), or a function of (env, skills), "
    "whose further argument needs the annotation envrig.Model"
)


def require_agent(given: Any, further: Collection[str] = ()) -> None:
    """`further` are the arguments that it will get by name."""
    if not (hasattr(given, "act") or hasattr(given, "play") or _is_loop(given, further)):
        raise EnvrigError(f"{getattr(given, '__name__', given)!r} is no agent. It must be {_SHAPES}.")
    require_buildable(given, further)


def require_buildable(given: Any, further: Collection[str]) -> None:
    if isinstance(given, type):
        try:
            inspect.signature(given).bind(**dict.fromkeys(further))
        except TypeError as error:
            raise EnvrigError(
                f"{given.__name__} is {error}. An experiment gives a role only a model, to an argument such as "
                "`model: envrig.Model`. To envrig.play, pass an object that you have built."
            ) from error


def run_agent(given: Any, session: Session) -> None:
    """A class is built here, so that a crash in its constructor is the episode's."""
    agent = given() if isinstance(given, type) else given
    # One event loop for the episode, since an async client stays bound to the first that it meets.
    with closing(asyncio.Runner()) as runner:

        def finish(returned: Any) -> Any:
            return runner.run(returned) if inspect.iscoroutine(returned) else returned

        if hasattr(agent, "play"):
            finish(agent.play(session))
        elif hasattr(agent, "act"):
            while not session.done and (action := finish(agent.act(session))) is not None:
                session.step(action)
        else:
            finish(agent(session, session.skills))


def needs_own_thread(agent: Any) -> bool:
    """An async agent does where an event loop is running already, as in Jupyter."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    code = getattr(agent, "play", None) or getattr(agent, "act", agent)
    return inspect.iscoroutinefunction(code) or inspect.iscoroutinefunction(type(code).__call__)


def _is_loop(given: Any, further: Collection[str]) -> bool:
    try:
        inspect.signature(given).bind("env", "skills", **dict.fromkeys(further))
    except (TypeError, ValueError):
        return False
    return not isinstance(given, type)
