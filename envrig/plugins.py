"""Find bridges and roles by name."""

import inspect
import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from envrig.core.interface import Environment
from envrig.errors import EnvrigError, suggest


def resolve(name: str, known: Mapping[str, str], what: str) -> Any:
    """The object behind a known name, or behind `module:name`."""
    target = known.get(name, name)
    if ":" not in target:
        raise EnvrigError(f"unknown {what} '{name}'. {suggest(name, known)} Name your own as module:name.")
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise EnvrigError(f"cannot load the {what} '{name}': {error}") from error


@cache
def installed_bridges() -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group="envrig.bridges")}


def bridge_class(bridge: str) -> type[Environment]:
    found = resolve(bridge, installed_bridges(), "bridge")
    if not (isinstance(found, type) and issubclass(found, Environment)):
        raise EnvrigError(f"the bridge '{bridge}' must be a subclass of envrig.Environment.")
    return found


def bridge_options(bridge: str) -> list[str]:
    return list(inspect.signature(bridge_class(bridge)).parameters)


def make(bridge: str, **options: Any) -> Environment:
    """Build an environment.

    Args:
        bridge: A name in the entry-point group `envrig.bridges`, or `module:name`.
        **options: Arguments of the bridge's constructor, such as `data`.
    """
    known = bridge_options(bridge)
    for option in options:
        if option not in known:
            raise EnvrigError(f"the bridge '{bridge}' has no option '{option}'. {suggest(option, known)}")
    return bridge_class(bridge)(**options)
