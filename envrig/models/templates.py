"""Prompts are Jinja templates. A file of the same name in the experiment's `prompts/` replaces one of ours."""

from functools import lru_cache
from importlib.resources import files
from pathlib import Path

import jinja2
from jinja2 import meta
from jinja2.sandbox import SandboxedEnvironment

from envrig.utils.errors import EnvrigError, suggest
from envrig.utils.texts import quoted

_SUFFIX = ".jinja"
_MAX_FILE_BYTES = 100_000

_JINJA = SandboxedEnvironment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_JINJA.filters["data"] = quoted


def built_in_prompts() -> dict[str, str]:
    """Each template's text, by its file name."""
    folder = files("envrig.models") / "prompts"
    return {file.name: file.read_text(encoding="utf-8") for file in folder.iterdir() if file.name.endswith(_SUFFIX)}


def load_prompts(role: str, overrides: Path | None = None) -> dict[str, str]:
    """The templates of one role, by the rest of their name. A faulty override is refused before it costs anything."""
    prompts = built_in_prompts()
    for path in sorted(overrides.glob("[!.]*")) if overrides else ():
        if path.name not in prompts:
            raise EnvrigError(f"{path} replaces no prompt. {suggest(path.name, prompts)}")
        prompts[path.name] = _checked(path, prompts[path.name])
    own = {name: text for name, text in prompts.items() if name.startswith(f"{role}_")}
    return {name.removeprefix(f"{role}_").removesuffix(_SUFFIX): text for name, text in own.items()}


def render(template: str, **variables: object) -> str:
    try:
        return _compiled(template).render(variables).strip()
    except jinja2.TemplateError as error:
        raise EnvrigError(f"a template in prompts/ failed: {error}") from error


@lru_cache(maxsize=64)
def _compiled(template: str) -> jinja2.Template:
    return _JINJA.from_string(template)


@lru_cache(maxsize=64)
def variables_of(template: str) -> set[str]:
    return meta.find_undeclared_variables(_JINJA.parse(template))


def _checked(path: Path, original: str) -> str:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise EnvrigError(f"{path} is larger than a prompt may be ({_MAX_FILE_BYTES:,} bytes).")
    try:
        text = path.read_text(encoding="utf-8-sig")
        _compiled(text)
        used, given = variables_of(text), variables_of(original)
    except UnicodeDecodeError as error:
        raise EnvrigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except jinja2.TemplateSyntaxError as error:
        raise EnvrigError(f"{path}, line {error.lineno}: {error.message}") from error
    for unknown in sorted(used - given):
        raise EnvrigError(f"{path} uses the unknown variable '{unknown}'. {suggest(unknown, given)}")
    return text
