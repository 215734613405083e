"""Episodes that cost no rollout: recorded actions played again, and agents that know nothing."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envrig.core import Action, Environment, Episode, Layer, Session, play, wrap
from envrig.envs.checks.walks import sample_call
from envrig.utils.errors import EnvrigError, LayerError


@dataclass(frozen=True)
class DryRun:
    """Each method plays one episode. A layer's fault raises LayerError, and any other EnvrigError."""

    env: Environment
    task_id: str
    layers: Sequence[Layer]
    max_steps: int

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

    def _play(self, choose: Callable[[Session], Action | str | None], seed: int) -> Episode:
        def agent(session: Session, skills: object) -> None:
            while not session.done and (action := choose(session)) is not None:
                session.step(action)

        episode = play(agent, wrap(self.env, self.layers), self.task_id, max_steps=self.max_steps, seed=seed)
        if episode.error:
            raise (LayerError if episode.layer_fault else EnvrigError)(episode.error)
        return episode


def sent_in(episode: Episode) -> list[Action]:
    return [step.action for step in episode.steps if step.action]
