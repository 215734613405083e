"""Write params.md, cli.md and python.md from the code: `make docs`. A test checks that they are up to date."""

import ast
import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import docstring_parser
import typer
from pydantic import BaseModel

import envrig
import envrig.testing
from envrig.cli import app
from envrig.params import Arm, Params

NOTICE = "<!-- Written by generate.py. Edit the code, and run `make docs`. -->"


def pages() -> dict[str, str]:
    written = {"params.md": params_page(), "cli.md": cli_page(), "python.md": python_page()}
    return {name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in written.items()}


def table(headers: list[str], rows: list[list[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    lines = [headers, ["---"] * len(headers), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def attribute_docs(kind: type) -> dict[str, str]:
    """The text under each assignment in a class and its bases."""
    found = {}
    for base in (base for base in kind.__mro__[::-1] if base.__module__.startswith("envrig")):
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for field, after in pairwise(getattr(definition, "body", [])):
            if isinstance(field, ast.Assign | ast.AnnAssign) and isinstance(after, ast.Expr):
                target = field.target if isinstance(field, ast.AnnAssign) else field.targets[0]
                found[ast.unparse(target)] = ast.literal_eval(after.value)
    return found


def params_table(section: type[BaseModel], prefix: str) -> str:
    rows, docs = [], attribute_docs(section)
    for name, field in section.model_fields.items():
        if name in docs:
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            one_of = f" One of {', '.join(f'`{each}`' for each in choices)}." if choices else ""
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            rows.append([f"`{prefix}{name}`", default, docs[name] + one_of])
    return table(["key", "default", "meaning"], rows)


def params_page() -> Iterator[str]:
    yield "# Params reference"
    yield "Set a key in `params.yaml`, or with `-S key=value`. [The pipeline](../pipeline.md) explains the file."
    yield from ("## Top level", params_table(Params, ""))
    for name, field in Params.model_fields.items():
        if isinstance(kind := field.annotation, type) and issubclass(kind, BaseModel):
            yield from filter(None, (f"## {name}", vars(kind).get("__doc__")))
            yield params_table(kind, f"{name}.")
    yield from ("## An arm of your own", "An entry of `extra_arms`.", params_table(Arm, ""))


def cli_page() -> Iterator[str]:
    def described(name: str, command: Any) -> Iterator[str]:
        for inner_name, inner in getattr(command, "commands", {}).items():
            yield from described(f"{name} {inner_name}", inner)
        if hasattr(command, "commands"):
            return
        yield from (f"## {name}", command.help)
        rows = []
        for each in command.params:
            is_option = each.opts[0].startswith("-")
            words = [
                ", ".join(each.opts) if is_option else "",
                each.metavar or ("" if is_option else each.name.upper()),
            ]
            default = "" if each.default in (None, False, "") else f"`{each.default}`"
            rows.append([f"`{' '.join(filter(None, words))}`", default, each.help or ""])
        yield table(["argument", "default", "meaning"], rows)

    yield from ("# Command line reference", "`envrig COMMAND --help` prints the same.")
    yield from described("envrig", typer.main.get_command(app))


def signature(name: str, code: Any) -> str:
    """Without the annotations, which an editor shows better."""
    given = [each.replace(annotation=each.empty) for each in inspect.signature(code).parameters.values()]
    shown = str(inspect.Signature([each for each in given if each.name != "self"]))
    return name + re.sub(r"<factory>|<[^<>]*>", "...", shown)


def docstring_parts(code: Any) -> Iterator[str]:
    text = vars(code).get("__doc__") if isinstance(code, type) else code.__doc__
    parsed = docstring_parser.parse(inspect.cleandoc(text or ""), docstring_parser.Style.GOOGLE)
    if parsed.description and not parsed.description.startswith(f"{code.__name__}("):  # a dataclass's stand-in
        yield parsed.description.strip()
    rows = [[f"`{each.arg_name}`", each.description or ""] for each in parsed.params]
    rows += [[f"raises `{each.type_name}`", each.description or ""] for each in parsed.raises]
    if rows:
        yield table(["name", "meaning"], rows)


def members_of(kind: type) -> list[list[str]]:
    rows, docs = [], attribute_docs(kind)
    for name, member in vars(kind).items():
        if name.startswith(("_", "model_")):
            continue
        if name in docs or isinstance(member, property):
            rows.append([f"`{name}`", docs.get(name) or inspect.getdoc(member) or ""])
        elif inspect.isroutine(bound := getattr(kind, name)):
            parts = list(docstring_parts(bound))
            text = " ".join(part for part in parts if not part.startswith("|"))
            arguments = docstring_parser.parse(inspect.getdoc(bound) or "", docstring_parser.Style.GOOGLE).params
            text += "".join(f" `{each.arg_name}`: {each.description}" for each in arguments)
            rows.append([f"`{signature(name, bound)}`", text])
    return rows


def python_page() -> Iterator[str]:
    yield from ("# Python reference", "These names stay from release to release. All other modules are private.")
    for module in (envrig, envrig.testing):
        for name in sorted(module.__all__, key=str.lower):
            if not callable(code := getattr(module, name)):
                continue
            yield f"## {module.__name__}.{name}"
            is_built = dataclasses.is_dataclass(code) or inspect.isfunction(vars(code).get("__init__", code))
            if (is_built or hasattr(code, "model_fields")) and not getattr(code, "_is_protocol", False):
                yield f"`{signature(name, code)}`"
            yield from docstring_parts(code)
            if isinstance(code, type) and (rows := members_of(code)):
                yield table(["member", "what it does"], rows)


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
