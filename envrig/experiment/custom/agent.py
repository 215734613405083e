"""The smallest agent of your own. Play it with `envrig run -S agent.kind=agent:Policy`."""

import random

from envrig import Action, Session


class Policy:
    """Built anew for each episode. It knows no desk: it guesses, and leans to what its skills mention."""

    def __init__(self) -> None:
        self.taken: list[str] = []

    def act(self, session: Session) -> Action | str | None:
        """Return Action(name, args) or one of the listed actions. None gives up.

        This is the place to ask your model, with session.instructions, goal, tools, observation and skills.
        Tell session.report_tokens(prompt, completion) what that took.
        """
        untried = [action for action in session.observation.actions or [] if action not in self.taken]
        if not untried:
            return None
        advice = " ".join(skill.content for skill in session.skills)
        weights = [1 + 5 * (action in advice) for action in untried]
        self.taken += random.Random(session.seed + len(self.taken)).choices(untried, weights)
        return self.taken[-1]
