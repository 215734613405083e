"""Replays on the bare environment, for a miner to test what a win really needed."""

from collections.abc import Sequence

from envrig.core.interface import Action, Environment
from envrig.core.records import Episode, Step, masked_episode, unmasked
from envrig.utils.errors import format_exception
from envrig.utils.masking import has_mask


class Replayer:
    """Runs at most `limit` replays, so that every arm gets the same allowance."""

    def __init__(self, env: Environment, limit: int) -> None:
        self._env = env
        self._limit = limit if env.replays_exactly else 0  # elsewhere a replay proves nothing
        self.used = 0
        self.fault: str | None = None

    @property
    def left(self) -> int:
        return max(self._limit - self.used, 0)

    @property
    def exhausted(self) -> bool:
        return not self.left

    def action_for(self, command: str) -> Action:
        return self._env.action_for(command)

    def wins(self, episode: Episode, actions: Sequence[Action]) -> list[Step] | None:
        """Play `actions` from the episode's start, passing over those that are not listed when their turn comes.

        Returns:
            The opening and the steps taken if the verifier passes. None if it fails or no replay is left.
        """
        if self.exhausted:
            return None
        self.used += 1
        try:
            return self._replay(episode, actions)
        except Exception:
            self.fault = format_exception()
            self._limit = 0  # the environment may be beyond repair, and what was found so far still holds
            return None

    def _replay(self, episode: Episode, actions: Sequence[Action]) -> list[Step] | None:
        observation = self._env.reset(episode.task_id, episode.seed)
        steps, said = [Step(env_observation=observation)], [observation]
        goal = self._env.task(episode.task_id).goal if has_mask(episode.goal) else episode.goal
        for action in actions:
            if observation.done:
                break
            action = unmasked(action, goal, said)
            if self._is_listed(action, observation.actions):
                observation = self._env.step(action)
                steps.append(Step(action, action, observation))
                said.append(observation)
        if not self._env.verdict().success:
            return None
        return list(masked_episode(Episode(episode.task_id, goal, steps=tuple(steps))).steps)

    def _is_listed(self, action: Action, listed: list[str] | None) -> bool:
        if listed is None or str(action) in listed:
            return True
        return action.name != "do" and action in map(self._env.action_for, listed)
