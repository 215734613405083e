"""Make a new experiment folder."""

from importlib.resources import files
from pathlib import Path

from envrig.errors import EnvrigError, suggest
from envrig.experiment.tools import DVC, call

PRESETS = ("offline",)
# Each template, and the name that it gets. Packaging tools drop files whose names start with a dot.
_FILES = {name: name for name in ("dvc.yaml", "params.yaml", "prefect.yaml", "prefect.toml")} | {
    "gitignore": ".gitignore"
}


def create_experiment(folder: Path, preset: str) -> None:
    """Write the experiment's files, set up git and DVC, and commit, since DVC keeps runs relative to a commit."""
    if preset not in PRESETS:
        raise EnvrigError(f"unknown preset '{preset}'. {suggest(preset, PRESETS)}")
    if folder.is_file():
        raise EnvrigError(f"{folder} is a file. Name a new or empty folder.")
    if taken := [name for name in (*_FILES.values(), ".dvc", ".git") if (folder / name).exists()]:
        raise EnvrigError(f"{folder} already has {', '.join(taken)}. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    call("git", "init", folder=folder)
    call(*DVC, "init", folder=folder)
    (folder / ".dvc" / "config").write_text("[core]\n    analytics = false\n    check_update = false\n")
    for template, name in _FILES.items():
        (folder / name).write_bytes((files("envrig.experiment") / "template" / template).read_bytes())
    call("git", "add", "--force", ".dvc/config", *_FILES.values(), folder=folder)
    call("git", "commit", "--message", "Start an envrig experiment", folder=folder, committing=True)
