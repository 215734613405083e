"""The repository in a workspace: what the agent gets of it, and the patch that it leaves."""

import shlex

from envrig import Workspace
from envrig.envs.workspaces.workspace import FileTooLargeError, run_checked

FOLDER = "/testbed"
MAX_PATCH_BYTES = 5_000_000
PATCH = "/tmp/model.patch"

# Files that were tracked stay so, even where .gitignore covers them.
REMOVE_HISTORY = """set -e
git ls-files -z > /tmp/tracked 2>/dev/null || true
find . -name .git -prune -exec rm -rf {} +
git init -q .
git config user.name agent; git config user.email agent@localhost
git config core.checkStat minimal; git config core.trustctime false; git config gc.auto 0
mkdir -p .git/info; printf '%s\\n' __pycache__/ .pytest_cache/ > .git/info/exclude
git add -A
xargs -0 -r git add -f -- < /tmp/tracked 2>/dev/null || true
git commit -q --allow-empty -m 'The code as it stands'
rm /tmp/tracked
"""


def checkout(workspace: Workspace, commit: str) -> None:
    """An official image is there already, or one commit further, with changes that its tests need."""
    commit = shlex.quote(commit)
    arrived = f'[ "$(git rev-parse HEAD)" = {commit} ] || [ "$(git log -1 --format=%s)" = SWE-bench ]'
    run_checked(workspace, f"{arrived} || git reset -q --hard {commit}", "check out the record's base_commit")


def head(workspace: Workspace) -> str:
    return run_checked(workspace, "git rev-parse HEAD", f"read the repository in {FOLDER}").split()[-1]


def patch_since(workspace: Workspace, commit: str) -> bytes | None:
    """All changes, committed or not. None if the agent has wrecked the repository, or changed too much."""
    diff = "git diff --cached --binary --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/"
    command = f"cp .git/index /tmp/index; export GIT_INDEX_FILE=/tmp/index; git add -A && {diff} {commit} > {PATCH}"
    try:
        patch = workspace.get(PATCH) if workspace.run(command, 300).exit_code == 0 else None
    except FileTooLargeError:
        return None
    return patch if patch is not None and len(patch) <= MAX_PATCH_BYTES else None


def apply(workspace: Workspace, patch: bytes) -> bool:
    workspace.put({PATCH: patch})
    command = f"git apply {PATCH} || patch --batch --forward --fuzz=5 -p1 -i {PATCH}"
    return workspace.run(command, 300).exit_code == 0
