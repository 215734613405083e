"""The one client. It retries, and tells a provider's fault from a model's slip and from a wrong setting."""

import json
import logging
import re
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import httpx2
import tenacity

from envrig.core.calls import Reply, Request, images_in, tokens_sent
from envrig.models.chat_completions import ChatCompletions
from envrig.models.checks import SCHEMA
from envrig.models.endpoints import api_of, key_advice, key_for, key_variable_of
from envrig.models.http_errors import error_in, error_text, is_about_tools, kind_of, retry_after
from envrig.models.replies import WARNINGS, read_response, unreadable_call
from envrig.models.retries import AdaptiveLimit, RetryableError, retrying
from envrig.models.transport import StatusError, Transport
from envrig.params import LlmParams
from envrig.params.providers import ANTHROPIC, OPENAI, owner_of
from envrig.runner.truncation import PROMPT_CUT
from envrig.utils.errors import EnvrigError, ModelError

logger = logging.getLogger(__name__)
_TRIES_BEFORE_A_NOTE = 3
_MIN_SECRET_CHARS = 8  # masking a stand-in key such as "x" would garble replies
_ABOUT_SEED = re.compile(r"\bseed\b")
_UNSUPPORTED = re.compile(r"not support|unsupported|not implemented|requires|data required", re.IGNORECASE)


class Clients:
    """Sends each request to the endpoint of its role, and logs each kind of warning once."""

    def __init__(self, roles: Mapping[str, LlmParams]) -> None:
        # Built on first use: a run that the journal can answer needs neither key nor endpoint.
        self._client_of, self._building = cache(lambda role: Client(roles[role])), threading.Lock()
        self._warn_once = cache(lambda warning: logger.warning(WARNINGS[warning]))

    def __call__(self, request: Request) -> Reply:
        with self._building:
            client: Client = self._client_of(request.role)
        reply = client.complete(request)
        if reply.warning in WARNINGS:
            self._warn_once(reply.warning)
        return reply


class Client:
    def __init__(self, params: LlmParams) -> None:
        self._params = params
        self._key = key_for(params)
        self._host = httpx2.URL(params.address).netloc.decode()
        self._noted = self._refuses_seed = False
        self._limit = AdaptiveLimit()
        self._chat = ChatCompletions(params)
        self._ollama_context = cache(self._chat.ollama_context)
        self._native: Transport | None = None
        self._may_lack_api = params.api == "auto" and owner_of(params.address) not in (OPENAI, ANTHROPIC)
        if (api := api_of(params)) != "chat_completions":
            from envrig.models.native import NativeApi  # seconds of imports

            self._native = NativeApi(params, api)

    def complete(self, request: Request) -> Reply:
        """Raises ModelError if this call failed, and EnvrigError if every other would too."""
        tries = retrying(self._params.retries, self._log_retry)
        try:
            return tries(self._attempt, request)
        except RetryableError as error:
            count = tries.statistics["attempt_number"]
            raise ModelError(f"{self._host} gave no usable reply in {count} tries. The last: {error}", True) from None

    def _attempt(self, request: Request) -> Reply:
        with self._limit.slot():
            started = time.perf_counter()
            try:
                reply = self._read(self._masked(self._send(request.body)), request)
            except StatusError as error:
                return self._declined(request, error.status, self._masked(error.body), error.headers)
            except TimeoutError:
                advice = "Raise llm.timeout, or lower llm.concurrency if the server queues its calls."
                raise RetryableError(f"it took more than {self._params.timeout:g} s. {advice}", "timeout") from None
            except ConnectionError as error:
                raise RetryableError(f"{self._masked(str(error))}. Is it running at llm.base_url?") from None
        return replace(reply, seconds=time.perf_counter() - started)

    def _send(self, body: dict[str, Any]) -> str:
        """Once more without what this server turns out to lack: the API that the model's name implies, or a seed."""
        if not (native := self._native):
            return self._send_chat(body)
        try:
            text = native.send(body)
        except StatusError as error:
            lacks_api = error.status in (404, 405, 501) and body["model"] not in error.body
            if not (self._may_lack_api and lacks_api):
                raise
            text, self._native = self._send_chat(body), None
            logger.warning("%s has no API for %s, so it gets Chat Completions.", self._host, api_of(self._params))
        self._may_lack_api = self._native is None
        return text

    def _send_chat(self, body: dict[str, Any]) -> str:
        if not self._refuses_seed:
            try:
                return self._chat.send(body)
            except StatusError as error:
                if not ("seed" in body and error.status in (400, 422) and _ABOUT_SEED.search(error.body)):
                    raise
        text = self._chat.send({key: value for key, value in body.items() if key != "seed"})
        self._refuses_seed = True
        return text

    def _read(self, text: str, request: Request) -> Reply:
        try:
            reply = read_response(body := json.loads(text), request, self._chooses_format(request))
        except (ValueError, RecursionError):
            if isinstance(status := error_in(text).get("code"), int) and status >= 400:  # as OpenRouter sends them
                raise StatusError(status, text) from None
            raise RetryableError(f"HTTP 200 without a completion: {error_text(text)}") from None
        # Ollama cuts a prompt in silence, and its count of what is left need not show that.
        context = body.get("system_fingerprint") == "fp_ollama" and self._ollama_context()
        if context and (sent := tokens_sent(request.body)) > context:
            logger.warning("Ollama has a context of %d tokens, and a prompt had up to %d.", context, sent)
            return replace(reply, warning=PROMPT_CUT)
        return reply

    def _declined(self, request: Request, status: int, body: str, headers: Mapping[str, str]) -> Reply:
        kind, said = kind_of(status, body), f"HTTP {status}: {error_text(body)}"
        if kind == "quota":
            fix = "Top it up or wait for its quota, and run again."
            raise EnvrigError(f"the account at {self._host} is out of credit ({said}). {fix}") from None
        if kind == "key":
            if not self._key:
                raise EnvrigError(f"{self._host} wants a key ({said}): {key_advice(self._params)}") from None
            variable = key_variable_of(self._params)
            raise EnvrigError(f"{self._host} refused the key in {variable} ({said}). Set a valid one.") from None
        if kind == "bad_call":
            return unreadable_call(request, error_in(body).get("failed_generation"))
        # The answer to a check is kept, so an outage must not pass for a refusal.
        is_refusal = kind == "other" or (kind == "transient" and _UNSUPPORTED.search(body))
        if request.check and is_refusal and (lacking := self._lacking(request, body, said)):
            return lacking
        if kind in ("rate_limit", "transient"):
            raise RetryableError(said, "rate_limit" if status == 429 else None, retry_after(headers, body)) from None
        if request.check or status == 404:
            raise EnvrigError(
                f"{self._host} does not serve '{request.body['model']}' as the {request.role} asks ({said}). Check "
                f"model, sampling, api and base_url, which often ends in /v1, under {request.role}.llm and under llm."
            ) from None
        if kind in ("too_long", "filtered"):
            return Reply(rejection=kind, warning=kind)
        if kind == "reply_cut":
            return Reply(warning=kind)
        raise ModelError(f"{self._host} rejected a request ({said})") from None

    def _lacking(self, request: Request, body: str, said: str) -> Reply | None:
        """The answer to a check whose feature the server refuses."""
        has_image = images_in(request.body["messages"][0])
        if "tools" in request.body and is_about_tools(body):
            if request.is_agents and self._params.tool_format == "native":
                raise EnvrigError(f"{self._host} refuses tools ({said}). Set llm.tool_format to auto.") from None
            logger.log(logging.INFO if request.is_agents else logging.DEBUG, "%s refuses tools: %s", self._host, said)
            return Reply(rejection="no_tools", warning="tools_ignored" if self._chooses_format(request) else None)
        asks_schema = request.body.get("response_format") == SCHEMA["response_format"]
        if has_image or asks_schema:
            logger.debug("%s declined a check: %s", self._host, said)
            return Reply(rejection="unsupported", warning="no_images" if has_image else None)
        return None

    def _chooses_format(self, request: Request) -> bool:
        return request.is_agents and self._params.tool_format == "auto" and "tools" in request.body

    def _log_retry(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        if state.attempt_number == _TRIES_BEFORE_A_NOTE and not self._noted:
            self._noted = True
            tries = "llm.retries sets for how long, and Ctrl-C loses nothing"
            logger.warning("%s keeps failing, and is being tried again (%s): %s", self._host, tries, error)
        else:
            logger.debug("try %d of a call to %s failed: %s", state.attempt_number, self._host, error)

    def _masked(self, text: str) -> str:
        if len(self._key) < _MIN_SECRET_CHARS:
            return text
        return text.replace(self._key, "[key]").replace(self._key.replace("/", r"\/"), "[key]")
