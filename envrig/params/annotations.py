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
            return _option_type(bridge, key)
    return Any


def _option_type(bridge: str, option: str) -> Any:
    # A bridge that does not load is named when the params are checked, and an annotation may not resolve at run time.
    with suppress(EnvrigError, KeyError, NameError, AttributeError, TypeError, SyntaxError):
        built = bridge_class(bridge)
        alone = SimpleNamespace(__annotations__={option: inspect.signature(built).parameters[option].annotation})
        names = {name: value for base in built.__mro__[::-1] for name, value in _names_in(base.__module__).items()}
        return get_type_hints(alone, names)[option]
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
