"""Episodes that cost no rollout: recorded actions played again, and agents that know nothing."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from envrig.core import Action, Environment, Episode, Layer, Session, play, wrap
from envrig.envs.checks.walks import sample_call
from envrig.models.stand_in import NO_JUDGE, StandIn
from envrig.utils.errors import EnvrigError, LayerError


@dataclass(frozen=True)
class DryRun:
    """Each method plays one episode. A layer's fault raises LayerError, and any other EnvrigError.

    An episode that cannot go on without the judge is returned as far as it got, with no verdict.
    """

    env: Environment
    task_id: str
    layers: Sequence[Layer]
    max_steps: int
    stand_in: StandIn = field(default_factory=StandIn)

    def replay(self, actions: Sequence[Action], seed: int = 0) -> Episode:
        remaining = iter(actions)
        return self._play(lambda session: (action := next(remaining, None)) and session._env._unmasked(action), seed)

    def repeat(self, action: Action | str, seed: int = 0) -> Episode:
        return self._play(lambda session: action, seed)

    def at_random(self, seed: int) -> Episode:
        rng = random.Random(seed)

        def choose(session: Session) -> Action | str | None:
            listed = session.observation.actions
            if listed is None:
                return sample_call(rng.choice(session.tools), rng)
            return rng.choice(sorted(listed)) if listed else None

        return self._play(choose, seed)

    def needs_real_models(self) -> bool:
        """Whether the bare task breaks on the stand-in, as one does that parses its user's replies."""
        bare = replace(self, layers=[], stand_in=StandIn())
        try:
            bare.replay([Action.say("Hello.")] if self.env.has_user else [])
        except EnvrigError:
            return bool(bare.stand_in.asked)
        return False

    def _play(self, choose: Callable[[Session], Action | str | None], seed: int) -> Episode:
        def agent(session: Session, skills: object) -> None:
            while not session.done and (action := choose(session)) is not None:
                session.step(action)

        env = wrap(self.env, self.layers)
        episode = play(agent, env, self.task_id, max_steps=self.max_steps, seed=seed, ask=self.stand_in)
        if episode.error and not (NO_JUDGE in episode.error and episode.opening):
            raise (LayerError if episode.layer_fault else EnvrigError)(episode.error)
        return episode


def sent_in(episode: Episode) -> list[Action]:
    return [step.action for step in episode.steps if step.action]
