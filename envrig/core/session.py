"""One episode, as the agent meets it."""

import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from typing import Protocol

from envrig.core.interface import Action, Environment, Observation, Tool
from envrig.core.model import Ask, no_model
from envrig.core.records import Episode
from envrig.core.skill import Skill
from envrig.core.wrapped import WrappedEnvironment, wrap
from envrig.errors import LayerError, ModelError
from envrig.identity import seed_from


class _EpisodeOver(BaseException):
    """Unwinds an agent that acts past the end. No Exception, so that its own error handling lets it by."""


class Session:
    """All that an agent gets. It enforces the step limit, and offers no way to the verifier.

    Attributes:
        observation: The latest thing that the agent was shown.
        skills: The skills retrieved for this task, most relevant first.
        seed: The source for all of the agent's randomness.
        ask: Sends a request to a model and waits for the reply, while other episodes go on.
    """

    def __init__(self, env: WrappedEnvironment, max_steps: int, skills: Sequence[Skill], seed: int, ask: Ask) -> None:
        assert env.opening is not None
        self.observation = _own_copy(env.opening.observation)
        self.skills = skills
        self.seed = seed
        self.ask = ask
        self._env = env
        self._steps_left = max_steps
        self._turn = 0
        self._fault: Exception | None = None

    @property
    def goal(self) -> str:
        """What the agent is asked to do now."""
        return self._env.playing.goal

    @property
    def tools(self) -> list[Tool]:
        """What the agent can call now."""
        return self._env.tools()

    @property
    def done(self) -> bool:
        """The task has ended, or the steps are used up."""
        return self.observation.done or self._steps_left <= 0 or self._fault is not None

    def step(self, action: Action | str) -> Observation:
        """Take one action, or one of the listed commands, as a turn of its own."""
        return self.step_all([action])[0]

    def step_all(self, actions: Sequence[Action | str]) -> list[Observation]:
        """Take the actions of one reply in order, a step each, until the episode ends."""
        if not actions:
            raise ValueError("step_all needs at least one action")
        if self.done:
            raise _EpisodeOver
        observations = []
        for action in actions:
            try:
                answer = self._env.step(action)
            except Exception as fault:
                self._fault = fault
                raise _EpisodeOver from fault
            self.observation = _own_copy(answer)
            self._env.steps[-1] = replace(self._env.steps[-1], turn=self._turn)
            self._steps_left -= 1
            observations.append(self.observation)
            if self.done:
                break
        self._turn += 1
        return observations


def _own_copy(observation: Observation) -> Observation:
    """An agent that edits what it was shown must not edit the record."""
    return replace(observation, actions=copy(observation.actions), data=deepcopy(observation.data))


class Agent(Protocol):
    """Anything that plays an episode. It owns its loop, and may give up by returning."""

    def play(self, session: Session) -> None:
        """Act until `session.done`."""


def play(
    agent: Agent,
    env: Environment,
    task_id: str,
    *,
    max_steps: int = 50,
    skills: Sequence[Skill] = (),
    seed: int = 0,
    ask: Ask = no_model,
) -> Episode:
    """Play one episode and grade it. A fault in the agent, a layer or the environment gives an `error` episode."""
    started = time.perf_counter()
    goal = env.task(task_id).goal
    wrapped = wrap(env)
    verdict, error, layer_fault = None, None, False
    try:
        wrapped.reset(task_id, seed)
        session = Session(wrapped, max_steps, skills, seed_from(seed, "agent"), ask)
        with suppress(_EpisodeOver):
            agent.play(session)
        if session._fault:
            raise session._fault
        verdict = wrapped.verdict()
    except (LayerError, ModelError) as fault:
        error, layer_fault = str(fault), isinstance(fault, LayerError)
    except Exception:
        error = traceback.format_exc()
    finally:
        wrapped.stop()
    seconds = time.perf_counter() - started
    return Episode(task_id, goal, seed, wrapped.opening, tuple(wrapped.steps), verdict, error, layer_fault, seconds)
