"""The offline agent: it follows the procedures among its skills, and then its habits, or else explores."""

import random
from collections.abc import Callable, Sequence
from typing import Protocol

from envrig.agents.offline.commands import Command, Move, parse
from envrig.agents.offline.explorer import Explorer
from envrig.agents.offline.habits import HABITS, HabitFollower, Habits
from envrig.agents.offline.procedures import PROCEDURE, WHEREABOUTS, Procedure, ProcedureFollower, Whereabouts
from envrig.core import Session
from envrig.utils.errors import EnvrigError


class OfflineAgent:
    """Plays any text environment that lists its actions. It is no language model."""

    def play(self, session: Session) -> None:
        play_with(_SkillStrategy, session)


class Strategy(Protocol):
    """Picks among the listed commands, for one goal."""

    def choose(self, listed: Sequence[Command]) -> Command: ...

    def observe(self, move: Move) -> None: ...


def play_with(new_strategy: Callable[[Session, random.Random], Strategy], session: Session) -> None:
    """Play until the episode ends or nothing is listed. Each goal of a Chain gets a new strategy."""
    rng = random.Random(session.seed)
    goal, strategy = session.goal, new_strategy(session, rng)
    while not session.done:
        if session.goal != goal:
            goal, strategy = session.goal, new_strategy(session, rng)
        listed = session.observation.actions
        if listed is None:
            raise EnvrigError(
                "the offline agent needs an environment that lists its actions: define available(), or fill "
                "Observation.actions. Or set agent.kind to llm, or to an agent of your own."
            )
        if not listed:
            return
        command = strategy.choose([parse(text) for text in listed])
        observation = session.step(command.text)
        strategy.observe(Move(command, listed, observation.actions or [], observation.text))


class _SkillStrategy:
    def __init__(self, session: Session, rng: random.Random) -> None:
        goal, skills = session.goal, session.skills
        habits = [Habits.model_validate(skill.data) for skill in skills if skill.kind == HABITS]
        procedures = [Procedure.model_validate(skill.data) for skill in skills if skill.kind == PROCEDURE]
        whereabouts = [Whereabouts.model_validate(skill.data) for skill in skills if skill.kind == WHEREABOUTS]
        self._procedures = ProcedureFollower(goal, procedures, whereabouts, rng)
        self._fallback: Strategy = (
            HabitFollower(goal, session.observation.text, habits[0], rng) if habits else Explorer(goal, rng)
        )

    def choose(self, listed: Sequence[Command]) -> Command:
        return self._procedures.choose(listed) or self._fallback.choose(listed)

    def observe(self, move: Move) -> None:
        self._procedures.observe(move)
        self._fallback.observe(move)
