"""The one client, for any endpoint that speaks OpenAI's chat completions. Only it retries."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache

import httpx2
import openai
import tenacity

from envrig.core.calls import Reply, Request
from envrig.models.endpoints import address_of, has_openai_settings, key_advice, key_for
from envrig.models.http_errors import error_in, error_text, is_about_tools, kind_of, retry_after
from envrig.models.responses import WARNINGS, read_response, unreadable_call
from envrig.models.retries import AdaptiveLimit, RetryableError, retrying
from envrig.params import LlmParams
from envrig.utils.errors import EnvrigError, ModelError
from envrig.utils.texts import json_bytes

logger = logging.getLogger(__name__)
_TRIES_BEFORE_A_NOTE = 3
_MIN_SECRET_CHARS = 8  # masking a stand-in key such as "x" would garble replies

_PLAIN_HEADERS = b"host accept accept-encoding connection content-type content-length user-agent".split()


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
        self._limit = AdaptiveLimit()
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
            request.headers = httpx2.Headers(
                [each for each in request.headers.raw if each[0].lower() in _PLAIN_HEADERS]
            )
            if self._key and request.url.netloc.decode() == self._host:
                request.headers["Authorization"] = f"Bearer {self._key}"

    def complete(self, request: Request) -> Reply:
        """Raises ModelError if this call failed, and EnvrigError if every other would too."""
        tries = retrying(self._params.retries, self._log_retry)
        try:
            return tries(self._attempt, request)
        except RetryableError as error:
            count = tries.statistics["attempt_number"]
            raise ModelError(f"{self._host} gave no usable reply in {count} tries. The last: {error}", True) from None

    def _attempt(self, request: Request) -> Reply:
        with self._limit.slot(), self._connection() as client:
            started = time.perf_counter()
            try:
                text = self._masked(self._post(client, request).decode(errors="replace"))
            except openai.APIStatusError as error:
                body = self._masked(error.response.text)
                return self._declined(request, error.status_code, body, error.response.headers)
            except (openai.APITimeoutError, httpx2.TimeoutException, TimeoutError):
                advice = "Raise llm.timeout, or lower llm.concurrency if the server queues its calls."
                raise RetryableError(f"it took more than {self._params.timeout:g} s. {advice}", "timeout") from None
            except (openai.APIConnectionError, httpx2.RequestError) as error:
                cause = self._masked(str(error.__cause__ or error))
                raise RetryableError(f"{cause}. Is it running at llm.base_url?") from None
            try:
                reply = read_response(json.loads(text), request, self._chooses_format(request))
            except (ValueError, RecursionError):
                if isinstance(status := error_in(text).get("code"), int) and status >= 400:  # as OpenRouter sends them
                    return self._declined(request, status, text, {})
                raise RetryableError(f"HTTP 200 without a completion: {error_text(text)}") from None
        return replace(reply, seconds=time.perf_counter() - started)

    def _post(self, client: openai.OpenAI, request: Request) -> bytes:
        deadline, chunks = time.monotonic() + self._params.timeout, []
        # The typed call would walk the whole conversation at each step, and drop fields that it does not know.
        response = client.post(
            "/chat/completions", content=json_bytes(request.body), cast_to=httpx2.Response, stream=True
        )
        with closing(response):
            for chunk in response.iter_bytes():
                if time.monotonic() > deadline:  # some servers send blanks to keep a connection alive
                    raise TimeoutError
                chunks.append(chunk)
        return b"".join(chunks)

    def _declined(self, request: Request, status: int, body: str, headers: Mapping[str, str]) -> Reply:
        kind, said = kind_of(status, body), f"HTTP {status}: {error_text(body)}"
        if kind == "quota":
            fix = "Top it up or wait for its quota, and run again."
            raise EnvrigError(f"the account at {self._host} is out of credit ({said}). {fix}") from None
        if kind == "key":
            if not self._key:
                raise EnvrigError(f"{self._host} wants a key ({said}): {key_advice(self._params)}") from None
            variable = self._params.key_variable
            raise EnvrigError(f"{self._host} refused the key in {variable} ({said}). Set a valid one.") from None
        if kind == "bad_call":
            return unreadable_call(request, error_in(body).get("failed_generation"))
        if request.check and kind != "rate_limit" and is_about_tools(body):
            if request.is_agents and self._params.tool_format == "native":
                raise EnvrigError(f"{self._host} refuses tools ({said}). Set llm.tool_format to text.") from None
            logger.debug("%s refuses tools: %s", self._host, said)
            return Reply(rejection="no_tools", warning="tools_ignored" if self._chooses_format(request) else None)
        if kind in ("rate_limit", "transient"):
            raise RetryableError(said, "rate_limit" if status == 429 else None, retry_after(headers, body)) from None
        if request.check or status == 404:
            raise EnvrigError(
                f"{self._host} does not serve '{request.body['model']}' as asked ({said}). Check llm.model, "
                f"llm.sampling, llm.send_seed, and llm.base_url, which often ends in /v1, in {request.role}.llm too."
            ) from None
        if kind in ("too_long", "filtered"):
            return Reply(rejection=kind, warning=kind)
        if kind == "reply_cut":
            return Reply(warning=kind)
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
