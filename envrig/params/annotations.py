"""Which params are text, by the annotations of the models and of a bridge's constructor."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from envrig.core.registry import bridge_class
from envrig.params import EnvParams, LlmParams
from envrig.utils.errors import EnvrigError


def is_text(kind: Any) -> bool:
    """Whether a single value of this type can only be text. A list of text counts, since one text may stand for it."""
    choices = _choices(kind)
    return bool(choices) and all(_is_one_text(each) or _is_one_text(item_type(each)) for each in choices)


def takes_list(kind: Any) -> bool:
    return item_type(kind) is not Any


def item_type(kind: Any) -> Any:
    for each in _choices(kind):
        if _is_a(get_origin(each), Iterable) and not _is_a(get_origin(each), Mapping):
            items = {item for item in get_args(each) if item is not ...}
            return items.pop() if len(items) == 1 else Any
    return Any


def key_type(kind: Any) -> Any:
    return next((get_args(each)[0] for each in _choices(kind) if _is_a(get_origin(each), Mapping)), Any)


def value_type(kind: Any, key: str, bridge: object = None) -> Any:
    """The type under a key of a section. `bridge` is the section's own, if it has one."""
    for each in _choices(kind):
        if _is_a(get_origin(each), Mapping):
            return get_args(each)[-1]
        if _is_a(each, BaseModel) and key in each.model_fields:
            # A role's `llm` is a plain dict, so that what it leaves out is inherited.
            return LlmParams if key == "llm" else each.model_fields[key].annotation
        if each is EnvParams and isinstance(bridge, str):
            with suppress(EnvrigError):  # a bridge that does not load is named when the params are checked
                return argument_type(bridge_class(bridge), key)
    return Any


def argument_type(code: Any, name: str) -> Any:
    """Each annotation is resolved alone, since another may name what is imported for type checks only."""
    with suppress(KeyError, NameError, AttributeError, TypeError, SyntaxError):
        alone = SimpleNamespace(__annotations__={name: inspect.signature(code).parameters[name].annotation})
        homes = [getattr(each, "__module__", "") for each in getattr(code, "__mro__", [code])[::-1]]
        return get_type_hints(alone, {key: value for home in homes for key, value in _names_in(home).items()})[name]
    return Any


def _names_in(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _choices(kind: Any) -> list[Any]:
    if get_origin(kind) is Annotated:
        return _choices(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [choice for each in get_args(kind) for choice in _choices(each)]
    return [] if kind is NoneType else [kind]


def _is_one_text(kind: Any) -> bool:
    if len(choices := _choices(kind)) != 1 or choices[0] is not kind:
        return bool(choices) and all(map(_is_one_text, choices))
    if get_origin(kind) is Literal:
        return all(isinstance(each, str) for each in get_args(kind))
    return _is_a(get_origin(kind) or kind, (str, PathLike))


def _is_a(kind: Any, base: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)
