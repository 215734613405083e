"""Read and edit params.yaml, with the YAML library that DVC reads it with."""

import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from envrig.params import Params
from envrig.params.annotations import is_text, key_type, takes_list, value_type
from envrig.params.quoting import refuse_curly_quotes, with_texts_quoted
from envrig.utils.errors import EnvrigError
from envrig.utils.textfiles import lookalike_hint, read_text, write_whole

MAX_FILE_BYTES = 100_000
_QUOTED_OR_BLOCK = re.compile(r""""([^"\\]|\\.)*"|'([^']|'')*'|[|>][-+]?\n.*""", re.DOTALL)


class _Representer(RoundTripRepresenter):
    """Writes null as the word, where ruamel leaves a blank."""


_Representer.add_representer(type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null"))


def load_params(path: Path) -> Params:
    return _checked(read_text(path, MAX_FILE_BYTES), str(path))


def set_params(
    path: Path, settings: Sequence[str], check: Callable[[Params], object] | None = lambda params: None
) -> None:
    """Apply `key=value` settings and keep the comments. With a `check`, nothing is written unless it passes."""
    text = _with_settings(read_text(path, MAX_FILE_BYTES), str(path), settings)
    try:
        if check:
            check(_checked(text, "with these settings"))
    except EnvrigError as error:
        raise EnvrigError(f"{error}\n{path} was left as it was.") from error
    write_whole(path, text)


def params_with_overrides(path: Path, settings: Sequence[str], bridge: str | None = None) -> Params:
    """The params with these settings, which are not written. The file counts if it is there and has that bridge."""
    text = read_text(path, MAX_FILE_BYTES) if path.is_file() else "env: {}"
    if bridge:
        in_file = _parse(text, str(path), _plain_yaml().load)
        env = in_file.get("env") if isinstance(in_file, dict) else None
        if not (isinstance(env, dict) and env.get("bridge") == bridge):
            text = json.dumps({"env": {"bridge": bridge}})
    elif not (path.is_file() or settings):
        raise EnvrigError(f"there is no {path} here. Change to an experiment's folder, or add -S env.bridge=NAME.")
    return _checked(_with_settings(text, str(path), settings), "with these settings" if settings else str(path))


def _checked(text: str, source: str) -> Params:
    return Params.checked(_read(text, Params, source, _plain_yaml()), source)


def _with_settings(text: str, source: str, settings: Sequence[str]) -> str:
    yaml = YAML()
    yaml.Representer, yaml.preserve_quotes, yaml.width = _Representer, True, 4096
    document = _read(text, Params, source, yaml)
    # An option has its type from the bridge, which a later setting may name.
    for setting in (*(each for each in settings if each.partition("=")[0].strip().endswith(".bridge")), *settings):
        _apply(setting, document, source, yaml)
    written = io.StringIO()
    yaml.dump(document, written)
    return written.getvalue()


def _apply(setting: str, document: Any, source: str, yaml: YAML) -> None:
    key, equals, value = setting.partition("=")
    if not (equals and key.strip()):
        raise EnvrigError("each -S needs key=value, such as -S env.train_tasks=100.")
    names = key.strip().split(".")
    holder, kind = document, cast(Any, Params)
    for depth, name in enumerate(names, 1):
        if not isinstance(holder, dict):
            raise EnvrigError(f"-S {key}: '{'.'.join(names[:-1])}' is no section of {source}.")
        entry = int(name) if name.isdecimal() and not is_text(key_type(kind)) else name
        kind = value_type(kind, name, holder.get("bridge"))
        if depth == len(names):
            holder[entry] = _value(value, kind, f"-S {key}", yaml)
        elif holder.get(entry) is None:
            holder[entry] = {}
        holder = holder[entry]


def _value(typed: str, kind: Any, source: str, yaml: YAML) -> Any:
    """A text is taken as it was typed, unless all of it is in quotes. A setting has no comment."""
    text = typed.strip()
    if text == "null":
        return None
    if is_text(kind):
        is_yaml = _QUOTED_OR_BLOCK.fullmatch(text) or (takes_list(kind) and re.match(r"\[|- ", text))
    else:
        root = _parse(text, source, _plain_yaml().compose)
        is_yaml = root is not None and root.end_mark.index >= len(text)
    if is_yaml:
        return _read(typed, kind, source, yaml)
    refuse_curly_quotes(text, f"{source}: the value")
    return DoubleQuotedScalarString(text) if _needs_quotes(text) else text


def _needs_quotes(text: str) -> bool:
    """Also by YAML 1.1, in which `dvc exp run -S` reads the file."""
    return not re.fullmatch(r"[A-Za-z][\w./:-]*", text) or text.lower() in ("y", "n", "yes", "no", "on", "off")


def _plain_yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def _read(text: str, kind: Any, source: str, yaml: YAML) -> Any:
    root = _parse(text, source, _plain_yaml().compose)
    return _parse(with_texts_quoted(text, root, kind, source), source, yaml.load)


def _parse(text: str, source: str, parser: Callable[[str], Any]) -> Any:
    try:
        return parser(text)
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = str(getattr(error, "problem", error))
        advice = ". Check the indent, and quote a text that has a colon." * problem.startswith("mapping values")
        raise EnvrigError(f"{source}{place}: not valid YAML: {problem}{advice}{lookalike_hint(text)}") from error
