"""The top of a SKILL.md, as people write it: seldom valid YAML, since agents read it line by line."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError


def front_value(front: str, key: str) -> str:
    """The text under a key, or "". A fault under another key does not matter, and a # among words is no comment."""
    entry = re.search(rf"^{key}[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:(?:\s|$)).*)*)", front, re.MULTILINE | re.IGNORECASE)
    typed = re.sub(r"\n[ \t]*# .*|\n#.*", "", entry[1]).strip() if entry else ""
    parsed = _parsed(front, key) or (_parsed(f"{key}: {entry[1]}", key) if entry else None)
    has_its_own_syntax = not typed or typed[0] in "\"'|>"
    if isinstance(parsed, str) and (has_its_own_syntax or (typed[0].isalnum() and "#" not in typed)):
        return parsed.strip()
    return "" if typed in ('""', "''", "|", ">", "|-", ">-") else " ".join(typed.split())


def _parsed(text: str, key: str) -> Any:
    try:
        found = YAML(typ="base", pure=True).load(text)
    except (YAMLError, RecursionError):
        return None
    return found.get(key) if isinstance(found, dict) else None
