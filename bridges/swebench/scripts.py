"""The test script for a record that brings none."""

import re
import shlex

from envrig.utils.errors import EnvrigError

from .records import Instance, Recipe

TEST_PATCH = "/tmp/test.patch"
_COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pxd", ".pxi", ".pyx", ".tp")
_PYTEST = "pytest -rA"
# The log parser of each repository of Lite and Verified, and its test command.
_RUNNERS = {
    "astropy/astropy": ("astropy", f"{_PYTEST} -vv -o console_output_style=classic --tb=no"),
    "django/django": ("django", "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1"),
    "matplotlib/matplotlib": ("matplotlib", _PYTEST),
    "mwaskom/seaborn": ("seaborn", "pytest --no-header -rA"),
    "pallets/flask": ("flask", _PYTEST),
    "psf/requests": ("requests", _PYTEST),
    "pydata/xarray": ("xarray", _PYTEST),
    "pylint-dev/pylint": ("pylint", _PYTEST),
    "pytest-dev/pytest": ("pytest", _PYTEST),
    "scikit-learn/scikit-learn": ("scikit", _PYTEST),
    "sphinx-doc/sphinx": ("sphinx", "tox --current-env -epy39 -v --"),
    "sympy/sympy": ("sympy", "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose"),
}


def in_new_form(instance: Instance, recipe: Recipe | None) -> Instance:
    if recipe:
        command, parser, kind = recipe.test_command, recipe.log_parser, recipe.eval_type
    elif instance.eval_script and instance.log_parser:
        return instance.model_copy(update={"eval_type": instance.eval_type or "pass_and_fail"})
    else:
        (command, parser), kind = _official_command(instance), "pass_and_fail"
    touched = shlex.join(_files_of(instance.test_patch))
    script = f"""#!/bin/bash
set -uxo pipefail
for file in {touched}; do git checkout HEAD -- "$file" 2>/dev/null || rm -rf -- "$file"; done
git apply {TEST_PATCH} || exit 1
: '>>>>> Start Test Output'
{command}
: '>>>>> End Test Output'
"""
    return instance.model_copy(update={"eval_script": script, "log_parser": parser, "eval_type": kind})


def _official_command(instance: Instance) -> tuple[str, str]:
    if instance.repo not in _RUNNERS:
        raise EnvrigError(f"no test command is known for {instance.repo}. Give it eval_script and log_parser.")
    parser, command = _RUNNERS[instance.repo]
    files = re.findall(r"^\+\+\+ b/(.*\.py)\t?$", instance.test_patch, re.MULTILINE)
    if parser == "django":
        files = [file.removeprefix("tests/").removesuffix(".py").replace("/", ".") for file in files]
        command = command.removesuffix(" --parallel 1") if instance.version == "1.9" else command
        command = f"LANG=C.UTF-8 LC_ALL=C.UTF-8 PYTHONIOENCODING=utf8 {command}"
    return f"{command} {shlex.join(files)}", f"parse_log_{parser}"


def touches_compiled_code(patch: str) -> bool:
    return any(file.endswith(_COMPILED) for file in _files_of(patch))


def _files_of(patch: str) -> list[str]:
    pairs = re.findall(r"^diff --git a/(.*) b/(.*)$", patch, re.MULTILINE)
    return list(dict.fromkeys(file for pair in pairs for file in pair))
