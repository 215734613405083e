"""What the clients of the three APIs have in common. Each takes and gives the bodies of Chat Completions."""

from collections.abc import Mapping
from typing import Any, Protocol

import httpx2

from envrig.models.endpoints import has_settings_of, key_for
from envrig.params import LlmParams
from envrig.params.providers import Provider

_PLAIN_HEADERS = (
    b"host accept accept-encoding connection content-type content-length user-agent anthropic-version anthropic-beta"
).split()


class StatusError(Exception):
    def __init__(self, status: int, body: str, headers: Mapping[str, str] | None = None) -> None:
        self.status, self.body, self.headers = status, body, headers or {}


class Transport(Protocol):
    def send(self, body: dict[str, Any]) -> str:
        """One try. Raises StatusError, TimeoutError or ConnectionError."""


class HeaderFilter:
    """An SDK adds headers from its own variables, which are meant for one server alone."""

    def __init__(self, llm: LlmParams, sdk_of: Provider) -> None:
        self.key = key_for(llm)
        self._host = httpx2.URL(llm.address).netloc
        self._is_foreign = not has_settings_of(sdk_of, llm)

    def __call__(self, request: httpx2.Request) -> None:
        is_redirected = request.url.netloc != self._host
        if self._is_foreign or is_redirected:
            own = (self.key.encode(), f"Bearer {self.key}".encode()) if self.key and not is_redirected else ()
            kept = [
                (name, value) for name, value in request.headers.raw if name.lower() in _PLAIN_HEADERS or value in own
            ]
            request.headers = httpx2.Headers(kept)
            if own:  # one of those variables may have taken its place
                request.headers["Authorization"] = f"Bearer {self.key}"
