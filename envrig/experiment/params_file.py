"""Read and edit params.yaml, with the YAML library that DVC reads it with."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from envrig.errors import EnvrigError
from envrig.params import Params

MAX_FILE_BYTES = 100_000


def load_params(path: Path) -> Params:
    return Params.checked(_parse(_text(path), str(path), YAML(typ="safe", pure=True)), str(path))


def set_params(path: Path, settings: Sequence[str], check: Callable[[Params], object] = lambda params: None) -> None:
    """Apply `key=value` settings and keep the comments. Nothing is written unless the outcome passes `check` too."""
    yaml = YAML()
    yaml.preserve_quotes = True
    document = _parse(_text(path), str(path), yaml)
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (equals and key.strip()):
            raise EnvrigError("each -S needs key=value, such as -S env.train_tasks=100.")
        *sections, name = key.strip().split(".")
        holder = document
        for section in sections:
            if isinstance(holder, dict) and holder.get(section) is None:
                holder[section] = {}
            holder = holder[section] if isinstance(holder, dict) else None
        if not isinstance(holder, dict):
            raise EnvrigError(f"-S {key}: '{'.'.join(sections)}' is no section of {path}.")
        holder[name] = _parse(value, f"-S {key}", yaml) if value.strip() else ""
    text = io.StringIO()
    yaml.dump(document, text)
    try:
        check(Params.checked(YAML(typ="safe", pure=True).load(text.getvalue()), "with these settings"))
    except EnvrigError as error:
        raise EnvrigError(f"{error}\n{path} was left as it was.") from error
    partial = path.with_suffix(".partial")
    partial.write_text(text.getvalue(), encoding="utf-8")
    partial.replace(path)


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise EnvrigError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes, which no params file should be.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise EnvrigError(f"{path} is not UTF-8 text, which DVC requires. Save it as UTF-8.") from error


def _parse(text: str, source: str, yaml: YAML) -> Any:
    try:
        return yaml.load(text)
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise EnvrigError(f"{source}{place}: not valid YAML: {getattr(error, 'problem', error)}") from error
