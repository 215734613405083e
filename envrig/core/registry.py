"""Find bridges and roles by name."""

import inspect
import pkgutil
import re
import traceback
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from pydantic import ValidationError

from envrig.core.interface import Environment
from envrig.utils.errors import EnvrigError, explain, suggest
from envrig.utils.masking import learn_secrets, masked


def resolve(name: str, known: Mapping[str, str], what: str) -> Any:
    """The object behind a known name, or behind `module:name`."""
    target = known.get(name, name)
    if ":" not in target:
        raise EnvrigError(f"unknown {what} '{name}'. {suggest(name, known)} Name your own as module:name.")
    if re.search(r"\.py:|/", target):
        raise EnvrigError(f"the {what} '{name}' names a file. Name its module, as in shop:Shop, with no .py or folder.")
    if target.startswith("__main__:"):
        fix = "Put it in a module in the experiment folder, with %%writefile in Jupyter."
        raise EnvrigError(f"the {what} '{name}' exists only in your script or notebook. {fix}")
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:
        # Where the error lies inside the user's module, its place is the best hint.
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        cause = error if isinstance(error, EnvrigError) else f"{type(error).__name__}: {error}"
        raise EnvrigError(masked(f"cannot load the {what} '{name}': {cause}{place}")) from error


@cache
def installed_bridges() -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group="envrig.bridges")}


def bridge_class(bridge: str) -> type[Environment]:
    found = resolve(bridge, installed_bridges(), "bridge")
    if not (isinstance(found, type) and issubclass(found, Environment)):
        raise EnvrigError(f"the bridge '{bridge}' must be a subclass of envrig.Environment.")
    if missing := sorted(found.__abstractmethods__):
        why = " One that cannot reset cannot be used." if {"reset", "start"}.intersection(missing) else ""
        raise EnvrigError(f"the bridge '{bridge}' must define {', '.join(f'{name}()' for name in missing)}.{why}")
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
    learn_secrets(options)
    for option in options:
        if option not in known:
            raise EnvrigError(f"the bridge '{bridge}' has no option '{option}'. {suggest(option, known)}")
    try:
        inspect.signature(bridge_class(bridge)).bind(**options)
    except TypeError as error:
        fix = "Set it under env in the params, or annotate it as envrig.Model if it is the user's or judge's model."
        raise EnvrigError(f"the bridge '{bridge}' is {error}. {fix}") from error
    try:
        return bridge_class(bridge)(**options)
    except ValidationError as error:
        raise EnvrigError(f"the bridge '{bridge}': {explain(error)}") from error
