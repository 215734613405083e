"""A server on loopback that speaks OpenAI's chat completions."""

import json
import random
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from envrig.core.calls import SCRIPTED_MODEL
from envrig.testing.script import play_every_role


@dataclass(frozen=True)
class Response:
    """An HTTP response, sent as it is. A body that is no string is sent as JSON. Status 0 hangs up."""

    status: int
    body: Any = ""
    headers: dict[str, str] = field(default_factory=dict)


FAULTS = (
    Response(429, {"error": {"message": "Slow down."}}, {"Retry-After": "0"}),
    Response(500, {"error": {"message": "Something broke."}}),
    Response(503, "<html>Bad gateway</html>", {"Content-Type": "text/html"}),
    Response(200, "<html>Please sign in</html>", {"Content-Type": "text/html"}),
    Response(200, '{"choices": [{"message": {"cont'),
    Response(200, {"choices": []}),
    Response(200, {"error": {"message": "Overloaded."}}),
    Response(200, {"choices": [{"message": {"content": ""}, "finish_reason": "error"}]}),
    Response(0),
)


class ScriptedEndpoint:
    """Serves while it is entered. The report never calls a result that came from it a gain.

    Args:
        script: Maps a request's body to the assistant's text, its whole message, or a Response.
        key: If given, any other key is refused, and echoed as careless servers do.
        latency: Seconds to wait before each reply.
        fault_rate: The share of requests that get one of `FAULTS` instead.
        port: 0 picks a free one.
        keep_requests: Whether to fill `requests`.

    Attributes:
        url: For `llm.base_url`.
        requests: The body of each request that reached the script.
        faults: How many requests got a fault.
    """

    def __init__(
        self,
        script: Callable[[dict[str, Any]], str | dict[str, Any] | Response] = play_every_role,
        *,
        key: str | None = None,
        latency: float = 0,
        fault_rate: float = 0,
        port: int = 0,
        keep_requests: bool = True,
    ) -> None:
        self.requests: list[dict[str, Any]] = []
        self.faults = 0
        self._script, self._key, self._latency = script, key, latency
        self._fault_rate, self._rng, self._keep_requests = fault_rate, random.Random(0), keep_requests
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.respond = self._respond
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.respond = lambda path, key, body: Response(0)  # for connections that are still open
        self._server.shutdown()
        self._server.server_close()

    def _respond(self, path: str, key: str, body: dict[str, Any]) -> Response:
        if path != "/v1/chat/completions":
            return Response(404, {"error": {"message": f"There is nothing at {path}."}})
        if self._key is not None and key != self._key:
            return Response(401, {"error": {"message": f"Incorrect key: {key}"}})
        if self._rng.random() < self._fault_rate:
            self.faults += 1
            return self._rng.choice(FAULTS)
        if self._keep_requests:
            self.requests.append(body)
        time.sleep(self._latency)
        answer = self._script(body)
        if isinstance(answer, Response):
            return answer
        message = {"role": "assistant"} | ({"content": answer} if isinstance(answer, str) else answer)
        usage = {"prompt_tokens": len(str(body["messages"])) // 4, "completion_tokens": len(str(message)) // 4}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        head = {"id": "scripted", "object": "chat.completion", "created": 0, "model": SCRIPTED_MODEL}
        return Response(200, head | {"choices": [choice], "usage": usage | {"total_tokens": sum(usage.values())}})


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    respond: Callable[[str, str, dict[str, Any]], Response]

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that was killed is no news; a script that raised is.
        if not isinstance(sys.exception(), ConnectionError | json.JSONDecodeError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.respond(self.path, self.headers.get("Authorization", "").removeprefix("Bearer "), body)
        if response.status == 0:
            self.close_connection = True
            return
        content = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": str(len(content))} | response.headers
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        pass
