"""The offline agent: it follows the procedures among its skills, and then its habits, or else explores."""

import random
from collections.abc import Sequence

from envrig.agents.offline.commands import Command, parse
from envrig.agents.offline.exploring import Explorer
from envrig.agents.offline.following import Follower
from envrig.agents.offline.knowledge import HABITS, PROCEDURE, WHEREABOUTS, Habits, Procedure, Whereabouts
from envrig.agents.offline.plans import plans_for
from envrig.agents.offline.searching import Searcher
from envrig.core import Session
from envrig.utils.errors import EnvrigError


class OfflineAgent:
    """Plays any text environment that lists its actions. It is no language model."""

    def play(self, session: Session) -> None:
        rng = random.Random(session.seed)
        attempt = _Attempt(session, rng)
        while not session.done:
            if session.goal != attempt.goal:
                attempt = _Attempt(session, rng)
            if not (before := listed_in(session)):
                return
            command = attempt.choose([parse(text) for text in before])
            observation = session.step(command.text)
            attempt.observe(command, before, observation.actions or [], observation.text)


def listed_in(session: Session) -> list[str]:
    if session.observation.actions is None:
        raise EnvrigError(
            "the offline agent needs an environment that lists its actions: define available(), or fill "
            "Observation.actions. Or set agent.kind to llm, or to an agent of your own."
        )
    return session.observation.actions


class _Attempt:
    """The agent's state of mind on one goal."""

    def __init__(self, session: Session, rng: random.Random) -> None:
        goal, skills = session.goal, session.skills
        self.goal = goal
        habits = [Habits.model_validate(skill.data) for skill in skills if skill.kind == HABITS]
        self._follower = Follower(goal, session.observation.text, habits[0], rng) if habits else None
        procedures = [Procedure.model_validate(skill.data) for skill in skills if skill.kind == PROCEDURE]
        whereabouts = [Whereabouts.model_validate(skill.data) for skill in skills if skill.kind == WHEREABOUTS]
        self._plans = plans_for(goal, procedures)
        self._searcher = Searcher(goal, whereabouts, rng)
        self._explorer = Explorer(goal, rng)
        self._key_steps_done: list[Command] = []

    def choose(self, listed: Sequence[Command]) -> Command:
        while self._plans:
            plan = self._plans[0]
            if command := next(filter(plan.is_next, listed), None):
                plan.advance(command)
                self._key_steps_done.append(command)
                self._searcher.start_over()
                return command
            if plan.pending and (command := self._searcher.choose(plan, plan.pending, listed)):
                return command
            self._next_plan()
        return (self._follower or self._explorer).choose(listed)

    def observe(self, command: Command, before: Sequence[str], after: Sequence[str], text: str) -> None:
        self._explorer.observe(command, before, after, text)
        if self._follower:
            self._follower.observe(command, before, text)
        if self._plans:
            self._searcher.observe(command, before, after, text)

    def _next_plan(self) -> None:
        del self._plans[0]
        self._searcher.start_over()
        if self._plans:
            self._plans[0].resume_after(self._key_steps_done)
