"""Which code takes a Model: that with an argument of this annotation."""

import inspect
from contextlib import suppress
from typing import Any, get_args

from envrig.models.model import Model
from envrig.params.annotations import argument_type


def model_arguments(code: Any) -> list[str]:
    """Of a class's constructor, or of a function."""
    with suppress(TypeError, ValueError):  # what has no signature takes none
        hints = {name: argument_type(code, name) for name in inspect.signature(code).parameters}
        return [name for name, hint in hints.items() if any(kind is Model for kind in (hint, *get_args(hint)))]
    return []
