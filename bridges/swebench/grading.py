"""Write a record's test script, run it on a patch, and let the swebench package read the log."""

import re
import shlex
import tempfile
from pathlib import Path

from envrig import EnvrigError, Workspace
from envrig.envs.workspaces.workspace import failure_of

from . import repository
from .records import Instance, Recipe

# The official harness installs the project again, which needs the network. This compiles the same files without it.
_BUILD = "[ ! -f setup.py ] || python setup.py build_ext --inplace"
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


def why_unresolved(
    workspace: Workspace, instance: Instance, patch: bytes, seconds: float, builds_itself: bool
) -> str | None:
    """Tests that cannot finish are an error if the patch is empty, and otherwise the patch's doing."""
    from swebench.harness.grading import get_eval_report  # seconds of imports, which listing tasks does not need
    from swebench.harness.utils import make_test_spec

    compiles = not builds_itself and _touches_compiled_code(patch.decode(errors="replace"))
    if compiles and (failure := failure_of(workspace.run(_BUILD, seconds))):
        raise EnvrigError(f"the patch changes compiled code, and the project does not build even without it: {failure}")
    if patch and not repository.apply(workspace, patch):
        return "the patch does not apply"
    if compiles and (failure := failure_of(workspace.run(_BUILD, seconds))):
        return f"the patch does not compile: {failure}"
    spec = make_test_spec(instance.model_dump(warnings=False))
    workspace.put({"/eval.sh": spec.eval_script.encode(), TEST_PATCH: instance.test_patch.encode()})
    result = workspace.run("bash /eval.sh", seconds)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "log"
        log.write_text(result.text, errors="replace")  # in the locale's encoding, in which swebench reads it
        prediction = {"instance_id": instance.instance_id, "model_patch": patch.decode(errors="replace")}
        report = get_eval_report(spec, prediction, str(log), True)[instance.instance_id]
    if "tests_status" not in report:
        reason = f"the tests gave no result: {failure_of(result) or result.text[-1500:].strip()}"
        if not patch and (result.stopped or ">>>>> Start Test Output" not in result.text):
            raise EnvrigError(reason)
        return reason
    failing = [test for kind in ("FAIL_TO_PASS", "PASS_TO_PASS") for test in report["tests_status"][kind]["failure"]]
    return None if report["resolved"] else f"{len(failing)} tests fail"


def with_eval_script(instance: Instance, recipe: Recipe | None) -> Instance:
    """A record of the old form brings no script, and a recipe overrules the one that it brings."""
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


def _touches_compiled_code(patch: str) -> bool:
    return any(file.endswith(_COMPILED) for file in _files_of(patch))


def _files_of(patch: str) -> list[str]:
    pairs = re.findall(r"^diff --git a/(.*) b/(.*)$", patch, re.MULTILINE)
    return list(dict.fromkeys(file for pair in pairs for file in pair))
