"""An OpenEnv server whose actions are calls of MCP tools. It prints its address."""

import socket

import uvicorn
from fastmcp import FastMCP
from openenv.core.env_server import Observation, State, create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Parrot(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        tools = FastMCP("parrot")

        @tools.tool
        def repeat(words: str, times: int = 1) -> str:
            """Say it again."""
            return " ".join([words] * times)

        super().__init__(tools)

    def reset(self, seed=None, episode_id=None):
        return Observation()

    def _step_impl(self, action, timeout_s=None):
        return Observation()

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listening.getsockname()[1]}", flush=True)
    app = create_app(Parrot, CallToolAction, CallToolObservation, max_concurrent_envs=2)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listening])
