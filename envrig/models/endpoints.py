"""Which server a role calls, and which key that server may see."""

import ipaddress
import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from envrig.params import OPENAI_KEY, LlmParams
from envrig.runner.budget import Budget, Endpoint
from envrig.runner.gateway import ModelAccess
from envrig.utils.errors import EnvrigError, require_plain_address

OPENAI = "https://api.openai.com/v1"
_OTHER_PROVIDERS = re.compile(
    r"(ANTHROPIC|AZURE|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE|GROQ|HF|MISTRAL|OPENROUTER|TOGETHER|XAI)_"
)
_LOCAL_NAMES = (".localhost", ".local", ".internal", ".lan")


def address_of(llm: LlmParams) -> str:
    return (llm.base_url or _default_address()).rstrip("/")


def first_address(llm: LlmParams, address: str) -> str:
    """The address by which the journal knows a server, which differs if the user says that it has moved."""
    earlier = {new.rstrip("/"): old.rstrip("/") for old, new in llm.moved.items()}
    while address in earlier:
        address = earlier.pop(address)
    return address


def endpoint_of(llm: LlmParams) -> Endpoint:
    return Endpoint(llm.model, first_address(llm, address_of(llm)), llm.price)


def model_access(models: Mapping[str, LlmParams], endpoints: Mapping[str, Endpoint], budget: Budget) -> ModelAccess:
    """For these roles' models. `endpoints` also has the agents that report their own tokens."""
    if not models:
        return ModelAccess(budget=budget, endpoints=endpoints)
    from envrig.models.client import Clients  # half a second of imports, which an offline run is spared

    return ModelAccess(Clients(models), max(llm.concurrency for llm in models.values()), budget, endpoints)


def has_openai_settings(llm: LlmParams) -> bool:
    """Whether this is the server that the OPENAI_ variables were set for."""
    ours, theirs = urlsplit(address_of(llm)), urlsplit(_default_address())
    return ours[:2] == theirs[:2] or (_is_openai(address_of(llm)) and _is_openai(_default_address()))


def key_for(llm: LlmParams) -> str:
    """Empty where there is none for this server."""
    if _OTHER_PROVIDERS.match(llm.key_variable) and _is_openai(address_of(llm)):
        raise EnvrigError(f"{llm.key_variable} is no key for OpenAI. Set llm.base_url to its own provider's address.")
    withheld = llm.key_variable == OPENAI_KEY and not has_openai_settings(llm)
    key = "" if withheld else os.environ.get(llm.key_variable, "").strip()
    if not key and _is_openai(address_of(llm)):
        raise EnvrigError(f"there is no key for OpenAI: {key_advice(llm)} Or set llm.base_url to your own server.")
    if not (key.isascii() and key.isprintable()):
        raise EnvrigError(f"{llm.key_variable} holds characters that no key has. Copy the key again.")
    return key


def key_advice(llm: LlmParams) -> str:
    if llm.key_variable != OPENAI_KEY or has_openai_settings(llm):
        return f"set {llm.key_variable}."
    return (
        f"{OPENAI_KEY} goes only to {urlsplit(_default_address()).netloc}. "
        "Put this server's key in another variable, and name that in llm.key_variable."
    )


def is_hosted(address: str) -> bool:
    """Whether it lies outside this machine and its network, and so may well charge."""
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_LOCAL_NAMES)


def _default_address() -> str:
    given = os.environ.get("OPENAI_BASE_URL", "").strip()
    return require_plain_address(given, "OPENAI_BASE_URL", "https://HOST/v1") if given else OPENAI


def _is_openai(address: str) -> bool:
    parts = urlsplit(address)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")
