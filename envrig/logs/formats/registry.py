"""The log formats that `envrig import` reads."""

from importlib import import_module

from envrig.logs.formats.base import LogFormat, Record

# The first that recognises a record reads it. So openai_chat, which takes any object with `messages`, stays last.
_MODULES = (
    "atif",
    "inspect_ai",
    "openinference",
    "otel_genai",
    "langfuse",
    "claude_code",
    "codex",
    "openhands",
    "verifiers",
    "tau_bench",
    "mini_swe_agent",
    "swe_agent",
    "openai_responses",
    "openai_chat",
)
FORMATS: list[LogFormat] = [import_module(f"envrig.logs.formats.{name}").FORMAT for name in _MODULES]


def format_of(record: Record) -> LogFormat | None:
    return next((each for each in FORMATS if each.recognises(record)), None)


def format_of_event(record: Record) -> LogFormat | None:
    return next((each for each in FORMATS if each.is_event(record)), None)
