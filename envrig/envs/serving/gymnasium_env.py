"""A pool of wrapped tasks as a Gymnasium environment."""

import string
from typing import Any

import gymnasium

from envrig.core import Action
from envrig.envs.serving.pool import PoolRunner


class AnyText(gymnasium.spaces.Text):
    """Holds every string, where Gymnasium's own Text holds letters and digits. Samples are short and printable."""

    def __init__(self) -> None:
        super().__init__(64, min_length=0, charset=string.printable)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class PoolEnv(gymnasium.Env[str, str]):
    def __init__(self, runner: PoolRunner) -> None:
        self.observation_space, self.action_space = AnyText(), AnyText()
        self._runner = runner

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        result = self._runner.reset(int(self.np_random.integers(2**31)), options.get("index"), options.get("task_id"))
        return result.text, result.info

    def step(self, action: Action | str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        text, reward, terminated, truncated, info = self._runner.step(action)
        return text, reward, terminated, truncated, info  # a plain tuple, as Gymnasium's tools expect

    def close(self) -> None:
        self._runner.close()
