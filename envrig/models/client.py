"""The one client, for any endpoint that speaks OpenAI's chat completions. Every retry happens here."""

import json
import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import httpx2
import openai
import tenacity
from pydantic_core import to_json

from envrig.core.calls import Reply, Request
from envrig.models.endpoints import address_of, has_openai_settings, key_advice, key_for
from envrig.models.responses import WARNINGS, error_text, read_response
from envrig.params import LlmParams
from envrig.utils.errors import EnvrigError, ModelError
from envrig.utils.texts import encodable

logger = logging.getLogger(__name__)
_TRIES_BEFORE_A_NOTE = 3
_MAX_WAIT = 120.0
_BACK_OFF = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.25)
_MIN_SECRET_CHARS = 8  # masking a stand-in key such as "x" would garble replies

_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent")

_QUOTA = re.compile(r"insufficient_quota|credit balance|insufficient (balance|credits|funds)", re.IGNORECASE)
_BAD_KEY = re.compile(r"api[ _-]?key", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum (number of tokens|model length)|prompt is too long", re.IGNORECASE
)
_FILTERED = re.compile(r"content[ _](filter|policy|management)|usage polic", re.IGNORECASE)
_NO_TOOLS = re.compile(r"\btool|function.?call", re.IGNORECASE)


class _RetryableError(Exception):
    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Clients:
    """Sends each request to the endpoint of its role, and logs each kind of warning once."""

    def __init__(self, roles: Mapping[str, LlmParams]) -> None:
        # Built on first use: a run that the journal can answer needs neither key nor endpoint.
        self._client_of = cache(lambda role: Client(roles[role]))
        self._warn_once = cache(lambda warning: logger.warning(WARNINGS[warning]))

    def __call__(self, request: Request) -> Reply:
        reply: Reply = self._client_of(request.role).complete(request)
        if reply.warning:
            self._warn_once(reply.warning)
        return reply


class Client:
    def __init__(self, params: LlmParams) -> None:
        self._params = params
        self._key = key_for(params)
        self._is_foreign = not has_openai_settings(params)
        self._tls = httpx2.create_ssl_context()
        self._noted = False
        self._idle: list[openai.OpenAI] = []
        self._host = httpx2.URL(address_of(params)).netloc.decode()

    @contextmanager
    def _connection(self) -> Iterator[openai.OpenAI]:
        """One for each call in flight: a shared pool looks over all its connections at every request."""
        try:
            client = self._idle.pop()
        except IndexError:
            client = openai.OpenAI(
                api_key=self._key or "none",
                base_url=address_of(self._params),
                timeout=self._params.timeout,
                max_retries=0,
                http_client=openai.DefaultHttpxClient(verify=self._tls, event_hooks={"request": [self._strip]}),
            )
        try:
            yield client
        finally:
            self._idle.append(client)

    def _strip(self, request: httpx2.Request) -> None:
        """The `openai` package adds headers from its own variables, which are meant for one server alone."""
        if self._is_foreign or request.url.netloc.decode() != self._host:
            for name in set(request.headers).difference(_PLAIN_HEADERS):
                del request.headers[name]
            if self._key and request.url.netloc.decode() == self._host:
                request.headers["Authorization"] = f"Bearer {self._key}"

    def complete(self, request: Request) -> Reply:
        """Raises ModelError if this call failed, and EnvrigError if every other would too."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_RetryableError),
            stop=tenacity.stop_after_attempt(self._params.retries + 1),
            wait=_wait,
            before_sleep=self._log_retry,
            reraise=True,
        )
        try:
            return retrying(self._attempt, request)
        except _RetryableError as error:
            tries = self._params.retries + 1
            raise ModelError(f"{self._host} gave no usable reply in {tries} tries. The last: {error}", True) from None

    def _attempt(self, request: Request) -> Reply:
        started = time.perf_counter()
        try:
            with self._connection() as client:
                response = self._post(client, request)
        except openai.APIStatusError as error:
            return self._declined(request, error.status_code, self._masked(error.response.text), error.response.headers)
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            raise _RetryableError(self._masked(f"{error.__cause__ or error}. Is it running at llm.base_url?")) from None
        text = self._masked(response.decode(errors="replace"))
        try:
            reply = read_response(json.loads(text), request, self._chooses_format(request))
        except (ValueError, RecursionError):
            raise _RetryableError(f"HTTP 200 without a completion: {error_text(text)}") from None
        return replace(reply, seconds=time.perf_counter() - started)

    def _post(self, client: openai.OpenAI, request: Request) -> bytes:
        deadline, chunks = time.monotonic() + self._params.timeout, []
        # The typed call would walk the whole conversation at each step, and drop fields that it does not know.
        response = client.post(
            "/chat/completions", content=to_json(encodable(request.body)), cast_to=httpx2.Response, stream=True
        )
        with closing(response):
            for chunk in response.iter_bytes():
                if time.monotonic() > deadline:  # some servers send blanks to keep a connection alive
                    raise _RetryableError(f"the reply took more than {self._params.timeout:g} s (llm.timeout)")
                chunks.append(chunk)
        return b"".join(chunks)

    def _declined(self, request: Request, status: int, body: str, headers: Mapping[str, str]) -> Reply:
        said, model = f"HTTP {status}: {error_text(body)}", request.body["model"]
        if status == 402 or _QUOTA.search(body):
            raise EnvrigError(
                f"the account at {self._host} is out of credit ({said}). Top it up, and run again."
            ) from None
        if status == 429 and "request too large" in body.lower() and not request.check:
            return Reply(rejection="too_long", warning="too_long")  # it exceeds a whole minute's limit
        if status in (408, 409, 429) or (status >= 500 and not (request.check and _NO_TOOLS.search(body))):
            raise _RetryableError(said, _retry_after(headers)) from None
        if status in (401, 403) or _BAD_KEY.search(body):
            if not self._key:
                raise EnvrigError(f"{self._host} wants a key ({said}): {key_advice(self._params)}") from None
            variable = self._params.key_variable
            raise EnvrigError(f"{self._host} refused the key in {variable} ({said}). Set a valid one.") from None
        if request.check and _NO_TOOLS.search(body) and status != 404:
            if request.is_agents and self._params.tool_format == "native":
                raise EnvrigError(f"{self._host} refuses tools ({said}). Set llm.tool_format to text.") from None
            return Reply(rejection="no_tools", warning="tools_ignored" if self._chooses_format(request) else None)
        if request.check or status == 404:
            raise EnvrigError(
                f"{self._host} does not serve '{model}' as asked ({said}). "
                "Check llm.model, llm.sampling, llm.send_seed, and llm.base_url, which often ends in /v1."
            ) from None
        if _TOO_LONG.search(body):
            return Reply(rejection="too_long", warning="too_long")
        if "model output limit was reached" in body:
            return Reply(warning="reply_cut")
        if _FILTERED.search(body) and not request.is_agents:
            return Reply(rejection="filtered", warning="filtered")
        raise ModelError(f"{self._host} rejected a request ({said})") from None

    def _chooses_format(self, request: Request) -> bool:
        return request.is_agents and self._params.tool_format == "auto"

    def _log_retry(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        if state.attempt_number == _TRIES_BEFORE_A_NOTE and not self._noted:
            self._noted = True
            logger.warning("%s keeps failing, and is being tried again: %s", self._host, error)
        else:
            logger.debug("try %d of a call to %s failed: %s", state.attempt_number, self._host, error)

    def _masked(self, text: str) -> str:
        if len(self._key) < _MIN_SECRET_CHARS:
            return text
        return text.replace(self._key, "[key]").replace(self._key.replace("/", r"\/"), "[key]")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        return min(max(0.0, float(headers["retry-after"])), _MAX_WAIT)
    except (KeyError, ValueError):
        return None


def _wait(state: tenacity.RetryCallState) -> float:
    error: Any = state.outcome and state.outcome.exception()
    return _BACK_OFF(state) if error.retry_after is None else float(error.retry_after)
