"""A pool of wrapped tasks as an OpenEnv server."""

import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property, partial
from threading import Lock
from typing import Any

import uvicorn
from openenv.core.env_server import http_server, interfaces, types
from pydantic import Field

from envrig.core import Environment
from envrig.envs.serving.pool import Pool, PoolRunner, StepResult
from envrig.utils.errors import EnvrigError

logger = logging.getLogger(__name__)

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
    staged: list[dict[str, str]] | None = Field(None, description="The opening, and a Stage's steps, after reset.")


class PoolSession(interfaces.Environment[TextAction, TextObservation, types.State]):
    SUPPORTS_CONCURRENT_SESSIONS = True
    REQUIRES_SINGLE_THREAD_EXECUTOR = True  # environments on threads of their own corrupt each other

    def __init__(self, make_env: Callable[[], Environment], pool: Pool, lock: "Lock | None") -> None:
        """With a `lock`, which all sessions share, only one of them has an environment at a time."""
        super().__init__()
        self._make_env, self._pool, self._lock = make_env, pool, lock
        self._state = types.State()
        self._resources = ExitStack()

    @cached_property
    def _runner(self) -> PoolRunner:
        """Built late, since OpenEnv makes a session for every question about tasks or schemas too."""
        with ExitStack() as resources:
            # OpenEnv's limit on sessions does not count those that it makes for a plain HTTP request.
            if self._lock:
                if not self._lock.acquire(blocking=False):
                    raise EnvrigError("this bridge's episodes share one world, and another session is playing.")
                resources.callback(self._lock.release)
            runner = resources.enter_context(closing(PoolRunner(self._make_env(), self._pool)))
            self._resources = resources.pop_all()
        return runner

    def reset(self, seed: int | None = None, episode_id: str | None = None, **options: Any) -> TextObservation:
        self._state = types.State(episode_id=episode_id or secrets.token_hex(8))
        seed = secrets.randbits(31) if seed is None else seed
        return _observation(self._runner.reset(seed, options.get("index"), options.get("task_id")))

    def step(self, action: TextAction, timeout_s: float | None = None, **ignored: Any) -> TextObservation:
        result = self._runner.step(action.text)
        self._state.step_count += 1
        return _observation(result)

    @property
    def state(self) -> types.State:
        return self._state

    def close(self) -> None:
        self._resources.close()

    def list_splits(self) -> list[str]:
        return [_SPLIT]

    def list_tasks(self, split: str) -> list[dict[str, Any]]:
        entries = enumerate(self._pool.entries if split == _SPLIT else ())
        return [{"index": at, "task_id": each.task_id, "weakness": each.weakness} for at, each in entries]

    def num_tasks(self, split: str) -> int:
        return len(self.list_tasks(split))

    def get_task(self, split: str, index: int) -> dict[str, Any]:
        return self.list_tasks(split)[index]

    def get_task_range(self, split: str, start: int | None = None, stop: int | None = None) -> list[dict[str, Any]]:
        return self.list_tasks(split)[start:stop]


def _observation(result: StepResult) -> TextObservation:
    text, reward, terminated, truncated, info = result
    return TextObservation(text=text, reward=reward, done=terminated or truncated, truncated=truncated, **info)


def serve_pool(
    make_env: Callable[[], Environment],
    pool: Pool,
    host: str,
    port: int,
    sessions: int,
    on_ready: Callable[[str], None],
) -> None:
    """Serve until interrupted. `on_ready` gets the address once it accepts connections."""
    with make_env() as env:
        lock = Lock() if env.one_at_a_time else None
    if lock and sessions > 1:
        logger.info("This bridge's episodes share one world, so it takes one session at a time.")
        sessions = 1
    factory = partial(PoolSession, make_env, pool, lock)
    app = http_server.create_fastapi_app(factory, TextAction, TextObservation, sessions, env_name="envrig")
    try:
        listening = socket.create_server((host, port))
    except OSError as error:
        raise EnvrigError(f"cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host.") from error
    wrapped = sum(bool(each.layers) for each in pool.entries)
    logger.info("Serving %d tasks, %d of them wrapped. Ctrl-C stops it.", len(pool.entries), wrapped)
    on_ready(f"http://{host}:{listening.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
