"""A pool of wrapped tasks as a Gymnasium environment."""

import string
from copy import deepcopy
from typing import Any

import gymnasium

from envrig.core import Action
from envrig.envs.serving.pool import PoolPlayer


class AnyText(gymnasium.spaces.Text):
    """Holds every string, where Gymnasium's own Text holds letters and digits. Samples are short and printable."""

    def __init__(self) -> None:
        super().__init__(64, min_length=0, charset=string.printable)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class PoolEnv(gymnasium.Env[str, str]):
    def __init__(self, rollout_config: PoolPlayer) -> None:
        self.observation_space, self.action_space = AnyText(), AnyText()
        self._player = rollout_config

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        wanted = options or {}
        turn = self._player.reset(int(self.np_random.integers(2**31)), wanted.get("index"), wanted.get("task_id"))
        return turn.text, deepcopy(turn.info)

    def step(self, action: Action | str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        turn = self._player.step(action)
        return turn.text, turn.reward, turn.terminated, turn.truncated, deepcopy(turn.info)

    def close(self) -> None:
        self._player.close()
