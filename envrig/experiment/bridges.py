"""From the params of an environment to its instances and its version."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from envrig.core import Environment
from envrig.core.registry import bridge_class, make
from envrig.experiment import layout
from envrig.method.rows import TaskRow
from envrig.models.injection import model_arguments
from envrig.models.model import BRIDGE_ROLES, ModelConfig, RoleModel
from envrig.params import EnvParams
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import code_version, data_digest, digest, source_digest


def data_path(env: EnvParams) -> Path | None:
    return (layout.home() / Path(env.data).expanduser()).resolve() if env.data else None


def model_roles(env: EnvParams) -> list[str]:
    """The Models that the bridge takes. Each argument is named like the section of params.yaml that sets it up."""
    roles = model_arguments(bridge_class(env.bridge))
    for role in roles:
        if role not in BRIDGE_ROLES:
            raise EnvrigError(f"the bridge '{env.bridge}' takes a Model as '{role}'. Name that argument user or judge.")
        if role in env.options:
            raise EnvrigError(f"env.{role} would have no effect. Set {role}.llm.model instead.")
    return roles


def factory(env: EnvParams, models: Mapping[str, ModelConfig]) -> Callable[[], Environment]:
    data = {"data": str(data_path(env))} if env.data else {}
    return partial(_make, env.bridge, data | env.options, {role: models[role] for role in model_roles(env)})


def _make(bridge: str, options: Mapping[str, Any], models: Mapping[str, ModelConfig]) -> Environment:
    env = make(bridge, **options, **{role: RoleModel(config) for role, config in models.items()})
    if models:
        env.replays_exactly = False  # a replay would be paid for, and answered otherwise
    return env


def versioned(rows: Sequence[TaskRow], env: EnvParams) -> list[TaskRow]:
    """Where the bridge does not say when a task's data changes, any change of the data has to count."""
    if not (path := data_path(env)) or all(row.version for row in rows):
        return list(rows)
    version = data_digest(path)
    return [replace(row, version=row.version or version) for row in rows]


def own_files(envs: Iterable[EnvParams]) -> list[Path]:
    """What needs no tracking, since a version stands for it: envrig's code, and the data of its own bridges."""
    code = [Path(place) for name in ("envrig", "envrig.bridges") for place in import_module(name).__path__]
    ours = (env for env in envs if bridge_class(env.bridge).__module__.startswith("envrig.bridges."))
    return [*code, *filter(None, map(data_path, ours))]


def bridge_version(env: EnvParams) -> str:
    """Changes with the bridge's source and options."""
    named_in = env.bridge.partition(":")[0] if ":" in env.bridge else "builtins"
    # An option such as module:name brings in code of the user's too.
    named = (match[1] for value in env.options.values() if (match := re.fullmatch(r"(\w+)[\w.]*:[^/]+", str(value))))
    more = [source_digest(module) for module in named if module not in sys.stdlib_module_names and find_spec(module)]
    return digest(env.bridge, code_version(bridge_class(env.bridge), named_in), env.options, more)
