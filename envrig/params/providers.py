"""Well-known providers: their address, the usual variable for their key, and the names of their models."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from envrig.utils.errors import require_plain_address

OPENAI_KEY = "OPENAI_API_KEY"


@dataclass(frozen=True)
class Provider:
    """`models` matches the start of the names that imply this provider."""

    address: str
    key_variable: str
    models: str = "(?!)"
    address_variable: str = ""

    @property
    def address_set(self) -> str:
        """The server that the user has put in its place, if any."""
        given = os.environ.get(self.address_variable, "").strip()
        return given and require_plain_address(given, self.address_variable, "https://HOST/v1")

    def serves(self, address: str) -> bool:
        parts, host = urlsplit(address), urlsplit(self.address).hostname
        return parts.scheme == "https" and f".{parts.hostname}".endswith(f".{host}")


OPENAI = Provider("https://api.openai.com/v1", OPENAI_KEY, address_variable="OPENAI_BASE_URL")
ANTHROPIC = Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", "claude-", "ANTHROPIC_BASE_URL")
OPENROUTER = Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY")
PROVIDERS = (
    OPENAI,
    ANTHROPIC,
    Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "gemini-"),
    Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-"),
    Provider("https://api.x.ai/v1", "XAI_API_KEY", "grok-"),
    OPENROUTER,
    Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    Provider("https://openai.azure.com", "AZURE_OPENAI_API_KEY"),
)


def provider_of(model: str) -> Provider:
    return next((provider for provider in PROVIDERS if re.match(provider.models, model)), OPENAI)


def owner_of(address: str) -> Provider | None:
    return next((provider for provider in PROVIDERS if provider.serves(address)), None)
