"""One episode's tools as an MCP server: streamable HTTP, on loopback, under a path that only its agent knows."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from envrig.core import Session
from envrig.core.session import OVER
from envrig.core.supervision import EpisodeOver


@contextmanager
def serving_tools(session: Session) -> Iterator[str]:
    """Yields the server's URL."""
    endpoint, path = _Endpoint(session), f"/{secrets.token_urlsafe(16)}/mcp"
    app = Router([Route(path, endpoint)], lifespan=lambda app: endpoint.manager.run())
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=lambda: asyncio.run(server.serve([listening])), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}{path}"
        finally:
            server.should_exit = True
            thread.join()


class _Endpoint:
    def __init__(self, session: Session) -> None:
        self._session = session
        server: Server[Any, Any] = Server("envrig")
        # The SDK's decorators would turn a bad call away unrecorded. Here it is a step, as for any other agent.
        server.request_handlers[types.ListToolsRequest] = self._list_tools
        server.request_handlers[types.CallToolRequest] = self._call_tool
        self.manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.manager.handle_request(scope, receive, send)

    async def _list_tools(self, request: types.ListToolsRequest) -> types.ServerResult:
        try:
            ours = self._session.tools
        except EpisodeOver:
            ours = []
        tools = [types.Tool(name=each.name, description=each.description, inputSchema=each.parameters) for each in ours]
        return types.ServerResult(types.ListToolsResult(tools=tools))

    async def _call_tool(self, request: types.CallToolRequest) -> types.ServerResult:
        # It blocks the event loop, and so parallel calls run in the order of their arrival.
        session = self._session
        try:
            text = session.call(request.params.name, request.params.arguments or {})
        except EpisodeOver:
            return _result(OVER, {"text": OVER, "actions": None, "done": True}, failed=True)
        seen = session.observation
        fields = {"text": seen.text, "actions": seen.actions, "done": session.done}
        images = [each for each in seen.attachments if each.media_type.startswith("image/")]
        shown = [types.ImageContent(type="image", data=each.data, mimeType=each.media_type) for each in images]
        return _result(text, fields, *shown, failed=seen.error is not None)


def _result(text: str, fields: dict[str, Any], *images: types.ImageContent, failed: bool) -> types.ServerResult:
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=text), *images]
    return types.ServerResult(types.CallToolResult(content=content, structuredContent=fields, isError=failed))
