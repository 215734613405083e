"""What a server's error means. Providers disagree on the status, so its code and words come first."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

Kind = Literal["quota", "bad_call", "too_long", "filtered", "reply_cut", "rate_limit", "transient", "key", "other"]

_WORDS: dict[Kind, str] = {
    "bad_call": r"tool_use_failed|error parsing tool call",  # first, since it quotes whatever the model wrote
    "quota": r"insufficient_quota|credit[ _]balance|insufficient (balance|credits|funds)|spend_limit_exceeded"
    r"|billing_not_active|budget[ _](has been )?exceeded|API usage limits|quotaId\W+\w*PerDay",
    "too_long": r"context[ _](length|size|window|limit)|maximum (number of tokens|model length)|request too large"
    r"|(prompt|input) is too long|too many input tokens|`inputs` tokens \+|length is \d+ while limit is",
    "filtered": r"content[ _](filter|policy|management)|usage polic|cyber_policy|flagged|requires moderation",
    "reply_cut": r"model output limit was reached",
}
_BAD_KEY = re.compile(r"api[ _-]?key", re.IGNORECASE)
_ABOUT_TOOLS = re.compile(r"\btool|function.?call", re.IGNORECASE)


def kind_of(status: int, body: str) -> Kind:
    for kind, words in _WORDS.items():
        if re.search(words, body, re.IGNORECASE):
            return kind
    if status in (408, 409, 429) or status >= 500:
        return "rate_limit" if status == 429 else "transient"
    return "quota" if status == 402 else "key" if status in (401, 403) or _BAD_KEY.search(body) else "other"


def is_about_tools(body: str) -> bool:
    return bool(_ABOUT_TOOLS.search(body))


def error_in(body: str) -> dict[str, Any]:
    """The fields of an error body. Gemini wraps its errors in a list."""
    try:
        error = json.loads(body)
        error = error[0] if isinstance(error, list) else error
        error = error.get("error") or error.get("detail") or error
    except (ValueError, LookupError, AttributeError, RecursionError):
        return {}
    return error if isinstance(error, dict) else {"message": error}


def error_text(body: str) -> str:
    """The message in an error body, on one short line."""
    return " ".join(str(error_in(body).get("message", body)).split())[:300]


def retry_after(headers: Mapping[str, str], body: str) -> float:
    """The seconds that the server asks for. Gemini says so in the body."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds()
    return float(found[1]) if (found := re.search(r"retryDelay\W+(\d+(\.\d+)?)s", body)) else 0
