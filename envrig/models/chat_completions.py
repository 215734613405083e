"""Chat Completions, through the `openai` package. Pydantic AI would take almost three times the CPU for each call."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import httpx2
import openai

from envrig.core.calls import PARTS
from envrig.models.transport import HeaderFilter, StatusError
from envrig.params import LlmParams
from envrig.params.providers import OPENAI, OPENROUTER
from envrig.utils.texts import json_bytes


class ChatCompletions:
    def __init__(self, params: LlmParams) -> None:
        self._params, self._address = params, params.address
        self._headers = HeaderFilter(params, OPENAI)
        self._url = f"{self._address}/chat/completions"  # whole, or the package would parse it anew for each call
        self._tls = httpx2.create_ssl_context()
        self._idle: list[openai.OpenAI] = []
        # OpenRouter caches Claude's prompts only when asked.
        is_claude = OPENROUTER.serves(self._address) and params.model.startswith("anthropic/")
        self._defaults = {"cache_control": {"type": "ephemeral"}} if is_claude else {}

    def send(self, body: dict[str, Any]) -> str:
        if any(PARTS in message for message in body["messages"]):
            body = body | {"messages": [{k: v for k, v in each.items() if k != PARTS} for each in body["messages"]]}
        try:
            with self._connection() as client:
                return self._post(client, self._defaults | body).decode(errors="replace")
        except openai.APIStatusError as error:
            raise StatusError(error.status_code, error.response.text, error.response.headers) from None
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise TimeoutError from None
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            raise ConnectionError(str(error.__cause__ or error)) from None

    def ollama_context(self) -> int | None:
        """The context length with which Ollama has loaded the model. Its completions do not say."""
        with suppress(openai.APIError, ValueError, LookupError, TypeError), self._connection() as client:
            loaded = client.get(f"{self._address.removesuffix('/v1')}/api/ps", cast_to=httpx2.Response).json()
            names = self._params.model.lower(), f"{self._params.model}:latest".lower()
            return next(
                (int(each["context_length"]) for each in loaded["models"] if each["name"].lower() in names), None
            )
        return None

    @contextmanager
    def _connection(self) -> Iterator[openai.OpenAI]:
        """One for each call in flight: a shared pool looks over all its connections at every request."""
        try:
            client = self._idle.pop()
        except IndexError:
            client = openai.OpenAI(
                api_key=self._headers.key or "none",
                base_url=self._address,
                timeout=self._params.timeout,
                max_retries=0,
                http_client=openai.DefaultHttpxClient(verify=self._tls, event_hooks={"request": [self._headers]}),
            )
        try:
            yield client
        finally:
            self._idle.append(client)

    def _post(self, client: openai.OpenAI, body: dict[str, Any]) -> bytes:
        deadline, chunks = time.monotonic() + self._params.timeout, []
        # The typed call would walk the whole conversation at each step, and drop fields that it does not know.
        response = client.post(self._url, content=json_bytes(body), cast_to=httpx2.Response, stream=True)
        with closing(response):
            for chunk in response.iter_bytes():
                if time.monotonic() > deadline:  # some servers send blanks to keep a connection alive
                    raise TimeoutError
                chunks.append(chunk)
        return b"".join(chunks)
