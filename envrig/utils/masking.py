"""Take keys and passwords out of all that is stored, shown or exported."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic_core import PydanticSerializationError, SchemaValidator, core_schema, to_json

from envrig.utils.texts import encodable, map_texts

_SHORTEST = 8  # masking a stand-in such as "x" wherever it stands would garble the text
_SHORTEST_PHRASE = 16
_AS_PASSWORD = (":{}@", "={}")  # a plain word is a secret only where it stands as one
_SHAPES = (
    r"sk-[A-Za-z0-9_-]*[A-Za-z0-9]{16}[A-Za-z0-9_-]*",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[A-Za-z0-9_-]{35}",
    r"ya29\.[A-Za-z0-9_-]{20,}",
    r"(?:gh[pousr]|hf|gsk|npm|r8)_[A-Za-z0-9]{30,}",
    r"(?:github_pat_|glpat-|pypi-AgE)[A-Za-z0-9_-]{20,}",
    r"(?:xai|pplx)-[A-Za-z0-9]{40,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}",
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\\ \r\n]{40,}(?:-----END [A-Z ]*PRIVATE KEY-----)?",
)
# A key with no shape of its own is known by the name before it.
_NAME = r"(?i:api[_-]?key|(?:access|secret)_key|token|secret|passw(?:or)?d)"
_LABEL = rf"""(?:(?i:bearer |authorization: basic )|{_NAME}[\\"']* {{0,8}}[=:] {{0,8}}[\\"']*)"""
_VALUE = r"[A-Za-z0-9+/_.~=-]{20,}"
# A password is short, so it takes a digit to tell it from a word.
_PASSWORD = r"""(?i:passw(?:or)?d)[\\"']* {0,8}[=:] {0,8}[\\"']*([^\s\\"'.,;&()\[\]{}<>]{8,})"""
_IN_URL = r"""://[^ \n/:@"]*:([^ \n/@"?#]+)@"""

_FOUND = re.compile(
    rf"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))({'|'.join(_SHAPES)})|{_LABEL}({_VALUE})|{_PASSWORD}|{_IN_URL}"
)
_SHAPED = re.compile("|".join(_SHAPES))
_NAMED_FIELD = re.compile(f"{_NAME}$")
_SECRET_SETTING = re.compile(rf"(?:^|[_-]){_NAME}$")
_SETTING_IN_TEXT = re.compile(rf"({_NAME}=|--[\w-]*{_NAME} )([^\s;&]+)")
_SECRET_VARIABLE = re.compile(
    r"(KEY|TOKEN|SECRET|PASSW(OR)?D)S?(?![A-Z])(?!.*_(PATH|FILE|DIR|URL|URI|HOST|NAME)$)", re.IGNORECASE
)
_MASK = re.compile(r"\[(?:masked(?: \d+)?|[A-Z_][A-Z0-9_]{2,})\]")
# pydantic's engine passes over text without keys many times faster than `re`.
_SUSPECT = SchemaValidator(core_schema.str_schema(pattern="|".join((*_SHAPES, _LABEL + _VALUE, _PASSWORD, _IN_URL))))

_Value = TypeVar("_Value")
_from_settings: set[str] = set()


class Secrets:
    """The secrets in some data, each with its mask: `[NAME]` for a variable's value, or `[masked]`, `[masked 2]`...

    Masks are numbered in the order in which the secrets appear. So what was masked can be restored wherever the same
    data shows up again, as when a journaled reply meets its request, and a replay behaves as the first play did.

    Args:
        *sources: Where to look.
        by_context: Also take what only its place marks as a secret, such as a long value after `token=`.
    """

    def __init__(self, *sources: object, by_context: bool = True) -> None:
        self._masks: dict[str, str] = {}
        self._by_context = by_context
        self._numbered = 0
        self._known = _known_secrets()
        if may_hold_secret(to_json(encodable(sources), serialize_unknown=True)):
            map_texts(sources, self._note)

    def hide(self, value: _Value) -> _Value:
        return _replaced(value, self._masks)

    def restore(self, value: _Value) -> _Value:
        return _replaced(value, {mask: secret for secret, mask in self._masks.items()})

    def _note(self, text: str, name: str) -> str:
        for secret, variable in self._known.items():
            if secret in text:
                for around in _AS_PASSWORD if _is_word(secret) else ["{}"]:
                    if around.format(secret) in text:
                        self._add(secret, variable, around)
        for secret in _key_like(text, name):
            if not (self._by_context or _SHAPED.match(secret)):
                continue
            if len(secret) >= _SHORTEST and not secret.isalpha():
                self._add(secret)
            else:
                self._add(secret, around=_AS_PASSWORD[0])
        return text

    def _add(self, secret: str, variable: str = "", around: str = "{}") -> None:
        if around.format(secret) not in self._masks and not _MASK.fullmatch(secret):
            self._numbered += not variable
            name = variable or ("masked" if self._numbered == 1 else f"masked {self._numbered}")
            self._masks[around.format(secret)] = around.format(f"[{name}]")


def masked(value: _Value) -> _Value:
    """Fit to be stored."""
    with suppress(PydanticSerializationError):  # a lone surrogate, which `encodable` spells out
        if not may_hold_secret(to_json(value, serialize_unknown=True)):
            return value
    value = encodable(value)
    return Secrets(value).hide(value)


def may_hold_secret(as_json: bytes) -> bool:
    """One quick pass over some data as pydantic writes it, which spares most data the search through each text."""
    text = as_json.decode()
    return _SUSPECT.isinstance_python(text) or any(_as_json(secret) in text for secret in _known_secrets())


def has_mask(value: object) -> bool:
    return bool(_MASK.search(str(value)))


def masked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stricter than `masked`: a setting's name says what it holds, however short that is."""

    def hidden(text: str, name: str) -> str:
        return "[masked]" if text and _SECRET_SETTING.search(name) else _SETTING_IN_TEXT.sub(r"\1[masked]", text)

    plain: dict[str, Any] = map_texts(dict(settings), hidden)
    return masked(plain)


def learn_secrets(settings: Mapping[str, Any]) -> None:
    """From now on this process knows the secrets in these settings wherever they turn up, as in a tool's error."""

    def learn(text: str, name: str) -> str:
        found = [text] if _SECRET_SETTING.search(name) else [each[2] for each in _SETTING_IN_TEXT.finditer(text)]
        _from_settings.update(
            each for each in (*found, *_key_like(text, name)) if len(each) >= _SHORTEST and each[0] != "<"
        )
        return text

    map_texts(dict(settings), learn)


def _known_secrets() -> dict[str, str]:
    """Each form of each secret that this process holds, with the name of its variable if it is from one."""
    values = {os.environ.get(name, "").strip(): name for name in _secret_variables(tuple(os.environb))}
    known = {value: name for value, name in values.items() if len(value) >= _SHORTEST}
    known |= {value: "" for value in sorted(_from_settings) if value not in known}
    return {form: name for value, name in known.items() for form in _forms_of(value)}


def _key_like(text: str, name: str) -> Iterator[str]:
    if (_NAMED_FIELD.search(name) and re.fullmatch(_VALUE, text) and not text.isalpha()) or (
        name.lower().endswith(("password", "passwd")) and re.fullmatch(r"(?=.*\d)\S{8,}", text)
    ):
        yield text
    for shaped, long, short, in_url in _FOUND.findall(text) if _SUSPECT.isinstance_python(text) else ():
        # Without a digit it is more likely a variable's name in some code.
        if shaped or in_url or re.search("[0-9]", long or short) or _SHAPED.match(long):
            yield shaped or in_url or long or short


def _is_word(secret: str) -> bool:
    return secret.isalpha() and secret.islower() and len(secret) < _SHORTEST_PHRASE


@cache
def _forms_of(secret: str) -> list[str]:
    """As JSON and URLs write it. The plain one comes last, and so is the one that is restored."""
    return [
        *dict.fromkeys(
            form for form in (json.dumps(secret)[1:-1], _as_json(secret), quote(secret, safe="")) if form != secret
        ),
        secret,
    ]


def _replaced(value: _Value, replacements: Mapping[str, str]) -> _Value:
    if replacements:
        pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))

        def change(text: str, name: str) -> str:
            return text if name == "task_id" else pattern.sub(lambda found: replacements[found[0]], text)

        value = map_texts(value, change)
    return value


@lru_cache(maxsize=1)
def _secret_variables(names: tuple[bytes, ...]) -> list[str]:
    return [name for name in map(os.fsdecode, names) if _SECRET_VARIABLE.search(name)]


@cache
def _as_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
