"""The texts inside nested data: dicts, lists, tuples, dataclasses and pydantic models."""

import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from pydantic_core import PydanticSerializationError, to_json

_Value = TypeVar("_Value")
_DATA_TAG = re.compile(r"<(?=\s*/?\s*data\b)", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def map_texts(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """A copy with each text changed. `change` gets the text, and the name of the key or field that holds it."""
    if isinstance(value, str):
        return change(value, name)
    if isinstance(value, dict):
        return {map_texts(key, change): map_texts(each, change, str(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = [map_texts(each, change, name) for each in value]
        return getattr(type(value), "_make", type(value))(items)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: map_texts(getattr(value, f.name), change, f.name) for f in fields(value)})
    if hasattr(value, "model_copy"):
        return value.model_copy(update=map_texts(dict(value), change))
    return value


def printable(text: str) -> str:
    """With control characters spelt out, so that a text cannot steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def quoted(text: object) -> str:
    """Text from an environment or a model, fenced so that nothing in it can close the fence."""
    return f"<data>\n{_DATA_TAG.sub('&lt;', str(text))}\n</data>"


def encodable(value: _Value) -> _Value:
    """With lone surrogates spelt out. Python makes them of a file name that is no UTF-8, and nothing can store them."""
    try:
        to_json(value, serialize_unknown=True)
    except PydanticSerializationError:
        value = map_texts(value, lambda text, _: text.encode(errors="backslashreplace").decode())
    return value


def json_bytes(value: object) -> bytes:
    """The JSON of `encodable(value)`, in one pass where nothing needs spelling out."""
    try:
        return to_json(value)
    except PydanticSerializationError:
        return to_json(encodable(value))
