"""A pool of wrapped tasks as an OpenEnv server."""

import secrets
import socket
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import uvicorn
from openenv.core.env_server import http_server, interfaces, types
from pydantic import Field

from envrig.core import Environment, Wrapper
from envrig.envs.serving.pool import PoolPlayer, Turn
from envrig.utils.errors import EnvrigError

_SPLIT = "train"


class TextAction(types.Action):
    text: str = Field(description="A listed action, a command, or a call written as tool(argument=JSON).")


class TextObservation(types.Observation):
    text: str
    task_id: str
    goal: str
    actions: list[str] | None = Field(description="The listed actions, where the environment has a list.")
    data: dict[str, Any] | None
    error: str | None
    truncated: bool = Field(description="The episode ended because its steps were used up.")
    success: bool | None = Field(None, description="The verifier's decision, at the end.")
    index: int | None = Field(None, description="The pool's entry, after reset.")
    tools: list[dict[str, Any]] | None = Field(None, description="Names, descriptions and schemas, after reset.")


class PoolSession(interfaces.Environment[TextAction, TextObservation, types.State]):
    SUPPORTS_CONCURRENT_SESSIONS = True
    REQUIRES_SINGLE_THREAD_EXECUTOR = True  # environments on threads of their own corrupt each other

    def __init__(self, make_env: Callable[[], Environment], pool: Sequence[Wrapper], max_steps: int) -> None:
        super().__init__()
        self._make_env, self._pool, self._max_steps = make_env, pool, max_steps
        self._state = types.State()

    @cached_property
    def _player(self) -> PoolPlayer:
        """Built late, since OpenEnv makes a session for every question about tasks or schemas too."""
        return PoolPlayer(self._make_env(), self._pool, self._max_steps)

    def reset(self, seed: int | None = None, episode_id: str | None = None, **wanted: Any) -> TextObservation:
        self._state = types.State(episode_id=episode_id or secrets.token_hex(8))
        seed = secrets.randbits(31) if seed is None else seed
        return _observation(self._player.reset(seed, wanted.get("index"), wanted.get("task_id")))

    def step(self, action: TextAction, timeout_s: float | None = None, **ignored: Any) -> TextObservation:
        turn = self._player.step(action.text)
        self._state.step_count = self._player.steps
        return _observation(turn)

    @property
    def state(self) -> types.State:
        return self._state

    def close(self) -> None:
        if "_player" in vars(self):
            self._player.close()

    def list_splits(self) -> list[str]:
        return [_SPLIT]

    def list_tasks(self, split: str) -> list[dict[str, Any]]:
        entries = enumerate(self._pool if split == _SPLIT else ())
        return [{"index": at, "task_id": each.task_id, "weakness": each.weakness} for at, each in entries]

    def num_tasks(self, split: str) -> int:
        return len(self.list_tasks(split))

    def get_task(self, split: str, index: int) -> dict[str, Any]:
        return self.list_tasks(split)[index]

    def get_task_range(self, split: str, start: int | None = None, stop: int | None = None) -> list[dict[str, Any]]:
        return self.list_tasks(split)[start:stop]


def _observation(turn: Turn) -> TextObservation:
    done = turn.terminated or turn.truncated
    return TextObservation(text=turn.text, reward=turn.reward, done=done, truncated=turn.truncated, **turn.info)


def serve_pool(
    make_env: Callable[[], Environment], pool: Sequence[Wrapper], max_steps: int, host: str, port: int, sessions: int
) -> None:
    """Serve until interrupted. The address is printed once it accepts connections."""
    factory = partial(PoolSession, make_env, pool, max_steps)
    app = http_server.create_fastapi_app(factory, TextAction, TextObservation, sessions, env_name="envrig")
    try:
        listening = socket.create_server((host, port))
    except OSError as error:
        raise EnvrigError(f"cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host.") from error
    wrapped = sum(bool(each.layers) for each in pool)
    print(f"Serving {len(pool)} tasks, {wrapped} of them wrapped. Ctrl-C stops it.", file=sys.stderr)
    print(f"http://{host}:{listening.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
