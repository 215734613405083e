"""Whole requests as entries of the journal. Each entry is one message and the key of those before it.

So the calls of an episode, each of which extends the one before, store their shared start once.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from envrig.runner.journal import Journal
from envrig.utils.identity import digest
from envrig.utils.masking import Secrets


def request_entries(journal: Journal, body: dict[str, Any], secrets: Secrets) -> tuple[str, list[tuple[str, str]]]:
    """The request's key, and the entries that the journal lacks. The seed comes last, since it differs at each call."""
    settings = {name: value for name, value in body.items() if name not in ("messages", "seed")}
    parts = [settings, *({"messages": [each]} for each in body["messages"])]
    parts += [{"seed": body["seed"]}] if "seed" in body else []
    keys = [""]
    for part in parts:
        keys.append(f"request {digest(keys[-1], part)}")
    entries = []
    for at in reversed(range(len(parts))):
        if keys[at + 1] in journal:
            break
        entries.append((keys[at + 1], json.dumps([keys[at], secrets.hide(parts[at])])))
    return keys[-1], entries


def load_request(journal: Journal, key: str) -> dict[str, Any]:
    """The body as it was sent, but for its secrets."""
    body: dict[str, Any] = {"messages": []}
    for _, part in _chain(journal, key):
        body = body | part | {"messages": part.get("messages", []) + body["messages"]}
    return body


def entry_keys(journal: Journal, requests: Iterable[str]) -> set[str]:
    """Those of all parts of these requests."""
    found: set[str] = set()
    for request in requests:
        for key, _ in _chain(journal, request):
            if key in found:
                break
            found.add(key)
    return found


def _chain(journal: Journal, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    while key and (entry := journal.get(key)):
        before, part = json.loads(entry)
        yield key, part
        key = before
