"""Offer wrapped tasks to someone else's loop, as a Gymnasium environment or an OpenEnv server."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from envrig.core import Environment, Wrapper
from envrig.envs.serving.pool import FixedPool, PoolRunner, pool_of
from envrig.utils.errors import EnvrigError, require_extra

if TYPE_CHECKING:
    import gymnasium


def to_gymnasium(env: Environment, pool: Sequence[Wrapper | str], *, max_steps: int = 50) -> "gymnasium.Env[str, str]":
    """A Gymnasium environment with text for actions and observations. Each reset draws one entry of the pool.

    Args:
        env: The environment, which closing the result closes.
        pool: Wrappers, and ids of tasks to be played as they are.
        max_steps: Where an episode is truncated, and graded.
    """
    if not isinstance(env, Environment):
        raise EnvrigError(f"to_gymnasium needs an instance of an environment, not {env!r}.")
    require_extra("gymnasium", "to_gymnasium")
    from envrig.envs.serving.gymnasium_env import PoolEnv

    training = [task.id for task in env.tasks() if task.split in ("", env.training_split())]
    return PoolEnv(PoolRunner(env, FixedPool(pool_of(pool, training), max_steps)))
