"""OpenAI's Responses and Anthropic's Messages, through Pydantic AI, which knows each model's quirks."""

import asyncio
import json
import logging
import threading
import warnings
from functools import cache
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model

from envrig.models.endpoints import Api
from envrig.models.translation import completion_of, messages_of, parameters_of, settings_of
from envrig.models.transport import HeaderFilter, StatusError
from envrig.params import LlmParams
from envrig.params.providers import ANTHROPIC, OPENAI

logger = logging.getLogger(__name__)
_SAMPLING = ("temperature", "top_p", "top_k")
_MAX_TOKENS = 32_000  # Messages needs a limit
_DEFAULTS: dict[Api, dict[str, Any]] = {
    "responses": {"cache": True, "openai_store": False},  # the reasoning then travels encrypted, in the history
    "messages": {"cache": True, "max_tokens": _MAX_TOKENS},
}


class NativeApi:
    def __init__(self, params: LlmParams, api: Api) -> None:
        self._timeout, self._api, self._loop = params.timeout, api, _event_loop()
        warnings.filterwarnings("ignore", "Sampling parameters", module="pydantic_ai")  # we say it, and only once
        self._model = _anthropic(params) if api == "messages" else _openai(params)

    def send(self, body: dict[str, Any]) -> str:
        try:
            return json.dumps(asyncio.run_coroutine_threadsafe(self._request(body), self._loop).result())
        except exceptions.ModelHTTPError as error:
            said = error.body if isinstance(error.body, str) else json.dumps(error.body)
            raise StatusError(error.status_code, said, httpx2.Headers(error.headers)) from None
        except exceptions.ModelTimeoutError:
            raise TimeoutError from None
        except exceptions.ContentFilterError as error:
            raise StatusError(400, f"content filter: {error}") from None
        except (exceptions.ModelRequestRejectedError, exceptions.UserError) as error:
            raise StatusError(400, str(error)) from None
        except exceptions.ModelConnectionError as error:
            raise ConnectionError(str(error)) from None
        except (exceptions.AgentRunError, TypeError, AttributeError, ValueError) as error:  # a 200 with no reply in it
            raise StatusError(502, f"the answer could not be read: {error}") from None

    async def _request(self, body: dict[str, Any]) -> dict[str, Any]:
        try:
            messages, parameters = messages_of(body["messages"], self._model), parameters_of(body)
            settings: Any = _DEFAULTS[self._api] | settings_of(body)
        except (LookupError, TypeError, ValueError) as error:
            raise StatusError(400, f"the request has no form in {self._api}: {error!r}") from None
        async with asyncio.timeout(self._timeout):
            response = await model_request(
                self._model, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
            )
        return completion_of(response)


def _openai(params: LlmParams) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(base_url=params.address, **_client_options(params, HeaderFilter(params, OPENAI)))
    return OpenAIResponsesModel(params.model, provider=OpenAIProvider(openai_client=client))


def _anthropic(params: LlmParams) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    options = _client_options(params, headers := HeaderFilter(params, ANTHROPIC))
    if headers.key and not ANTHROPIC.serves(params.address):  # many gateways read only this older header
        options["default_headers"] = {"x-api-key": headers.key}
    client = AsyncAnthropic(base_url=params.address.removesuffix("/v1"), **options)
    return AnthropicModel(params.model, provider=AnthropicProvider(anthropic_client=client))


def _client_options(params: LlmParams, headers: HeaderFilter) -> dict[str, Any]:
    unchecked = [name for name in _SAMPLING if params.sampling.get(name) is not None]

    async def before_sending(request: httpx2.Request) -> None:
        headers(request)
        while unchecked:
            if (name := unchecked.pop()) not in json.loads(await request.aread()):
                logger.warning("%s takes no %s, so it is not sent.", params.model, name)

    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=params.concurrency)
    http_client = httpx2.AsyncClient(limits=limits, follow_redirects=True, event_hooks={"request": [before_sending]})
    return {"api_key": headers.key or "none", "timeout": params.timeout, "max_retries": 0, "http_client": http_client}


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since an async client stays bound to the first that it meets."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
