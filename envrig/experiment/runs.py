"""Keep each finished run as a DVC experiment. What the user has named is also a file that DVC tracks, and travels."""

import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from envrig.experiment import layout
from envrig.experiment.shell import DVC, call
from envrig.utils.errors import EnvrigError, suggest

logger = logging.getLogger(__name__)

# A run's name is also its catalogue in SQL, where these are taken.
_RESERVED = ("envrig", "main", "memory", "system", "temp")
_LOCK = Path("dvc.lock")


def saved_runs(folder: Path = Path()) -> dict[str, str]:
    """The commit of each run, by name. A later run hides an earlier one of the same name."""
    listing = "git", "for-each-ref", "--sort=committerdate", "--format=%(refname) %(objectname)", "refs/exps"
    refs = call(*listing, folder=folder)
    return dict(re.findall(r"^refs/exps/\w\w/\w+/(\S+) (\w+)$", refs, re.MULTILINE))


def named_stores(folder: Path = Path()) -> list[str]:
    """The names of those that are here, or that a pull would bring."""
    files = (file for pattern in ("*.duckdb", "*.duckdb.dvc") for file in (folder / layout.NAMED_RUNS).glob(pattern))
    return sorted({file.name.partition(".")[0] for file in files} - {""})


def choose_name(wanted: str | None, stem: str = "run") -> str:
    """Settled before the run, so that a bad name costs nothing."""
    removals = [(name, f"`dvc exp remove {name}`") for name in saved_runs()]
    removals += [(name, f"`rm {layout.named_store(name)}*`") for name in named_stores()]
    taken = {name.lower() for name, _ in removals}
    _head()
    if wanted is None:
        numbers = [int(match[1]) for name in taken if (match := re.fullmatch(rf"{stem}(\d+)", name))]
        return f"{stem}{max(numbers, default=0) + 1}"
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", wanted, re.ASCII) or wanted.lower() in _RESERVED:
        raise EnvrigError(f"--name {wanted}: use letters, digits, _ and -, and none of {', '.join(_RESERVED)}.")
    if wanted.lower() in taken:
        steps = " and ".join(step for name, step in removals if name.lower() == wanted.lower())
        raise EnvrigError(f"a run named '{wanted}' exists. Pick another name, or {steps} first.")
    return wanted


@contextmanager
def new_named_store(name: str) -> Iterator[Path]:
    """The file to write. DVC then tracks it."""
    layout.NAMED_RUNS.mkdir(exist_ok=True)
    with FileLock(layout.lock("names")):
        if (path := layout.named_store(name)).exists():
            raise EnvrigError(f"another command has taken the name '{name}'. Run again with another: nothing is lost.")
        yield path
        try:
            call(*DVC, "add", str(path))
        except EnvrigError as error:
            logger.warning("%s is kept, but travels only after `dvc add %s`, since %s", name, path, error)


def save_run(name: str) -> None:
    """As `dvc exp save` would, but without its stash and reset: the user's files and index are only read."""
    _cache_store()
    head = _head()
    message = f"envrig: keep {name}"
    commit = call("git", "commit-tree", "--no-gpg-sign", "-p", head, "-m", message, _working_tree(), committing=True)
    call("git", "update-ref", f"refs/exps/{head[:2]}/{head[2:]}/{name}", commit.strip(), "")
    _push_if_asked(name)


def _head() -> str:
    try:
        return call("git", "rev-parse", "--verify", "HEAD").strip()
    except EnvrigError as error:
        raise EnvrigError("runs are kept beside a git commit, and there is none here. Commit once first.") from error


def _cache_store() -> None:
    """The gate writes to the store after its stage has ended, and so dvc.lock may name an older one."""
    if not (_LOCK.exists() and _is_named_in(_LOCK, layout.STORE)):
        call(*DVC, "commit", "--force", "--no-relink", str(layout.STORE))


def _is_named_in(dvc_file: Path, store: Path) -> bool:
    with store.open("rb") as stream:
        checksum = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    return checksum in dvc_file.read_text(encoding="utf-8")


def _working_tree() -> str:
    """The files that git tracks as they are now, and of the others only those that decide a result."""
    banks = layout.promotions_folder() / "banks"
    decisive = [_LOCK, layout.PARAMS, layout.PIPELINE, layout.reviews_path(), layout.PROMPTS / "*.jinja"]
    decisive += [banks.with_name("decisions.json"), banks.with_name("current")]
    decisive += [banks / "*" / name for name in ("SKILL.md", "envrig.json", "envrig-bank.json", "prompt.txt")]
    unless_ignored = [".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore", banks, f":!{banks}/*/.*"]
    with tempfile.TemporaryDirectory() as scratch:
        git = partial(call, "git", index=(index := Path(scratch) / "index"))
        with suppress(FileNotFoundError):  # with its time, by which git tells whether a file may have changed
            shutil.copy2(call("git", "rev-parse", "--git-path", "index").removesuffix("\n"), index)
        git("add", "--update", ":/")
        untracked = git("ls-files", "-z", "--others", "--", *map(str, decisive))
        untracked += git("ls-files", "-z", "--others", "--exclude-standard", "--", *map(str, unless_ignored))
        git("update-index", "--add", "-z", "--stdin", given=untracked)
        return git("write-tree").strip()


def _push_if_asked(name: str) -> None:
    """DVC's `exp.auto_push`. The run is kept by now, so a remote that is down is no failure."""
    from dvc.config import Config
    from dvc.utils import env2bool

    wanted = Config.from_cwd().get("exp", {})
    if env2bool("DVC_EXP_AUTO_PUSH", wanted.get("auto_push", False)):
        try:
            call(*DVC, "exp", "push", os.environ.get("DVC_EXP_GIT_REMOTE", wanted.get("git_remote", "origin")), name)
        except EnvrigError as error:
            logger.warning("%s is kept, but was not pushed: %s", name, error)


def fetch_store(name: str, into: Path, folder: Path = Path()) -> Path:
    """The store of a run or an evaluation. If it is not at hand, it is copied out of DVC's cache, or its remote."""
    if name in named_stores(folder):
        file, pointer = folder / layout.named_store(name), Path(f"{layout.named_store(name)}.dvc")
        # A `git pull` may have brought a newer one of this name.
        if not file.exists() or ((folder / pointer).exists() and not _is_named_in(folder / pointer, file)):
            call(*DVC, "pull", str(pointer), folder=folder)
        return file
    if name not in (runs := saved_runs(folder)):
        known = [*runs, *named_stores(folder)]
        raise EnvrigError(f"there is no run named '{name}'. {suggest(name, known)}")

    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    target = into / f"{runs[name]}.duckdb"
    try:
        with Repo(str(folder)) as repo, repo.switch(runs[name]):  # `Repo(rev=...)` finds no experiment in a subfolder
            repo.dvcfs.get_file(layout.STORE.as_posix(), str(target))
    except (DvcException, OSError) as error:
        raise EnvrigError(f"the store of '{name}' is not in DVC's cache. Try `dvc exp pull origin {name}`.") from error
    return target
