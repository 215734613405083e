"""Whole requests as entries of the journal. Each entry is one message and the key of those before it.

So the calls of an episode, each of which extends the one before, store their shared start once.
"""

import json
import operator
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from pydantic_core import to_json

from envrig.runner.journal import Journal
from envrig.utils.identity import digest
from envrig.utils.masking import Secrets, may_hold_secret
from envrig.utils.texts import encodable


@dataclass(frozen=True)
class StoredRequest:
    """A request in parts, with the key of each. `entries` are those that the request before it did not have."""

    parts: Sequence[dict[str, Any]] = ()
    keys: Sequence[str] = ("",)
    entries: Sequence[tuple[str, str]] = ()
    secrets: Secrets | None = None  # None where it holds none
    reference: str = ""  # its last key, and its seed, which differs at each call

    def followed_by(self, body: dict[str, Any]) -> "StoredRequest":
        """Only what is new is hashed and searched, or a long episode would cost the square of its length."""
        settings = {name: value for name, value in body.items() if name not in ("messages", "seed")}
        parts = [settings, *({"messages": [each]} for each in body["messages"])]
        shared = sum(takewhile(bool, map(operator.eq, parts, self.parts)))
        new, keys, entries = encodable(parts[shared:]), list(self.keys[: shared + 1]), []
        secrets = Secrets(body) if self.secrets or may_hold_secret(to_json(new)) else None
        for part in new:
            keys.append(f"request {digest(keys[-1], part)}")
            entries.append((keys[-1], json.dumps([keys[-2], secrets.hide(part) if secrets else part])))
        return StoredRequest(parts, keys, entries, secrets, f"{keys[-1]}#{json.dumps(body.get('seed'))}")


def load_request(journal: Journal, reference: str) -> dict[str, Any]:
    """The body as it was sent, but for its secrets."""
    seed = json.loads(reference.partition("#")[2])
    body: dict[str, Any] = {"messages": []} | ({} if seed is None else {"seed": seed})
    for _, part in _chain(journal, reference):
        body = body | part | {"messages": part.get("messages", []) + body["messages"]}
    return body


def entry_keys(journal: Journal, requests: Iterable[str]) -> set[str]:
    """Those of all parts of these requests."""
    found: set[str] = set()
    for request in requests:
        found.update([key for key, _ in _chain(journal, request, until=found)])
    return found


def _chain(journal: Journal, reference: str, until: Container[str] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    key = reference.partition("#")[0]
    while key and key not in until and (entry := journal.get(key)):
        before, part = json.loads(entry)
        yield key, part
        key = before
