"""Which server a role calls, and which key that server may see."""

import ipaddress
import os
import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from envrig.models.prices import price_of
from envrig.params import OPENAI_KEY, LlmParams
from envrig.params.providers import ANTHROPIC, OPENAI, PROVIDERS, Provider, owner_of, provider_of
from envrig.runner.budget import Budget, Endpoint
from envrig.runner.gateway import ModelAccess
from envrig.utils.errors import EnvrigError

Api = Literal["chat_completions", "responses", "messages"]
_OPENAI_REASONING = re.compile(r"gpt-([5-9]|\d\d(?!-turbo))|o\d")
_OTHER_PROVIDERS = re.compile(
    r"(ANTHROPIC|AZURE|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE|GROQ|HF|MISTRAL|OPENROUTER|TOGETHER|XAI)_"
)
_LOCAL_NAMES = (".localhost", ".local", ".internal", ".lan")


def api_of(llm: LlmParams) -> Api:
    """Only on these APIs does Claude get prompt caching, and do OpenAI's models both reason and call tools."""
    if llm.api != "auto":
        return llm.api
    if provider_of(llm.model) is ANTHROPIC:
        return "messages"
    return "responses" if _OPENAI_REASONING.match(llm.model) else "chat_completions"


def first_address(llm: LlmParams, address: str) -> str:
    """The address by which the journal knows a server, which differs if the user says that it has moved."""
    earlier = {new.rstrip("/"): old.rstrip("/") for old, new in llm.moved.items()}
    while address in earlier:
        address = earlier.pop(address)
    return address


def endpoint_of(llm: LlmParams) -> Endpoint:
    """One server's APIs answer differently, so each has its own replies."""
    address, api = llm.address, api_of(llm)
    path = "" if api == "chat_completions" else f"/{api}"
    return Endpoint(llm.model, first_address(llm, address) + path, price_of(llm), is_hosted(address))


def model_access(models: Mapping[str, LlmParams], endpoints: Mapping[str, Endpoint], budget: Budget) -> ModelAccess:
    """For these roles' models. `endpoints` also has the agents that report their own tokens."""
    if not models:
        return ModelAccess(budget=budget, endpoints=endpoints)
    from envrig.models.client import Clients  # half a second of imports, which an offline run is spared

    return ModelAccess(Clients(models), max(llm.concurrency for llm in models.values()), budget, endpoints)


def has_settings_of(provider: Provider, llm: LlmParams) -> bool:
    """Whether this is the server that the provider's variables, such as OPENAI_API_KEY, were set for."""
    ours, theirs = llm.address, provider.address_set or provider.address
    return urlsplit(ours)[:2] == urlsplit(theirs)[:2] or (provider.serves(ours) and provider.serves(theirs))


def key_variable_of(llm: LlmParams) -> str | None:
    """None where no variable holds a key for this server."""
    if llm.key_variable != OPENAI_KEY:
        return llm.key_variable
    return next(
        (each.key_variable for each in (provider_of(llm.model), *PROVIDERS) if has_settings_of(each, llm)), None
    )


def key_for(llm: LlmParams) -> str:
    """Empty where there is none for this server."""
    address, variable = llm.address, key_variable_of(llm)
    owner = owner_of(address)
    if _OTHER_PROVIDERS.match(llm.key_variable) and owner is OPENAI:
        raise EnvrigError(f"{llm.key_variable} is no key for OpenAI. Set llm.base_url to its own provider's address.")
    # Changing the model's name must not take the last model's key to another company.
    if owner and owner is not OPENAI and not llm.base_url and owner.key_variable.partition("_")[0] not in str(variable):
        fix = f"Set llm.key_variable to {owner.key_variable}, or llm.base_url to {address} to send it there."
        raise EnvrigError(f"{variable} may be another provider's key than that of '{llm.model}'. {fix}")
    key = os.environ.get(variable or "", "").strip()
    if owner and not key:
        host = urlsplit(address).netloc
        raise EnvrigError(f"there is no key for {host}: {key_advice(llm)} Or set llm.base_url to your own server.")
    if not (key.isascii() and key.isprintable()):
        raise EnvrigError(f"{variable} holds characters that no key has. Copy the key again.")
    return key


def key_advice(llm: LlmParams) -> str:
    if variable := key_variable_of(llm):
        return f"set {variable}."
    provider = provider_of(llm.model)
    return (
        f"{provider.key_variable} goes only to {urlsplit(provider.address_set or provider.address).netloc}. "
        "Put this server's key in another variable, and name that in llm.key_variable."
    )


def is_hosted(address: str) -> bool:
    """Whether it lies outside this machine and its network, and so may well charge."""
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_LOCAL_NAMES)
