"""Run the tests on a patch, and let the swebench package read their log."""

import tempfile
from pathlib import Path

from envrig.envs.workspaces.environment import failure_of
from envrig.envs.workspaces.workspace import Workspace
from envrig.utils.errors import EnvrigError

from . import repository
from .records import Instance
from .scripts import TEST_PATCH, touches_compiled_code

# The official harness installs the project again, which needs the network. This compiles the same files without it.
_BUILD = "[ ! -f setup.py ] || python setup.py build_ext --inplace"


def why_unresolved(
    fresh: Workspace, instance: Instance, patch: bytes, seconds: float, builds_itself: bool
) -> str | None:
    """Tests that cannot finish are a fault if the patch is empty, and otherwise the patch's doing."""
    from swebench.harness.grading import get_eval_report  # seconds of imports, which listing tasks is spared
    from swebench.harness.utils import make_test_spec

    compiles = not builds_itself and touches_compiled_code(patch.decode(errors="replace"))
    if compiles and (failure := failure_of(fresh.run(_BUILD, seconds))):
        raise EnvrigError(f"the patch changes compiled code, and the project does not build even without it: {failure}")
    if patch and not repository.apply(fresh, patch):
        return "the patch does not apply"
    if compiles and (failure := failure_of(fresh.run(_BUILD, seconds))):
        return f"the patch does not compile: {failure}"
    spec = make_test_spec(instance.model_dump(warnings=False))
    fresh.put({"/eval.sh": spec.eval_script.encode(), TEST_PATCH: instance.test_patch.encode()})
    result = fresh.run("bash /eval.sh", seconds)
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
