"""Make a new experiment folder."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from envrig.experiment import layout
from envrig.experiment.presets import Preset
from envrig.experiment.shell import DVC, call
from envrig.models.templates import built_in_prompts
from envrig.params.file import set_params
from envrig.utils.errors import EnvrigError

# Each template, and the name that it gets. Packaging tools drop files whose names start with a dot.
_FILES = {name: name for name in ("dvc.yaml", "params.yaml", "prefect.yaml", "prefect.toml")} | {
    "gitignore": ".gitignore"
}


def create_experiment(folder: Path, preset: Preset) -> None:
    """Write the experiment's files, set up git and DVC, and commit, since DVC keeps runs relative to a commit."""
    if folder.is_file():
        raise EnvrigError(f"{folder} is a file. Name a new or empty folder.")
    if (folder / layout.PARAMS).is_file() and (folder / ".envrig").is_dir():
        raise EnvrigError(
            f"{folder} is an experiment already. Change to it, or open it with envrig.Experiment(folder)."
        )
    here = Path(__file__).parent
    copies = {name: here / "template" / template for template, name in _FILES.items()}
    for file in sorted((here / preset.example).rglob("*")) if preset.example else ():
        if file.is_file() and "__pycache__" not in file.parts:
            copies[file.relative_to(here / preset.example).as_posix()] = file
    if taken := _in_the_way(folder, [*copies, "prompts", ".dvc", ".git", "dvc.lock", *_stage_outputs(copies)]):
        raise EnvrigError(f"{folder} already has {', '.join(taken)}. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    call("git", "init", folder=folder)
    call(*DVC, "init", folder=folder)
    (folder / ".dvc" / "config").write_text("[core]\n    analytics = false\n    check_update = false\n")
    for name, source in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source.read_bytes())
    written = [".dvc/config", *copies]
    if preset.settings:
        params = folder / layout.PARAMS
        set_params(params, preset.settings, check=None)
        params.write_text(preset.header + params.read_text(encoding="utf-8"), encoding="utf-8")
    if preset.with_prompts:
        (folder / layout.PROMPTS).mkdir()
        for name, text in built_in_prompts().items():
            (folder / layout.PROMPTS / name).write_text(text, encoding="utf-8")
        written.append(str(layout.PROMPTS))
    call("git", "add", "--force", *written, folder=folder)
    call("git", "commit", "--message", "Start an envrig experiment", folder=folder, committing=True)


def _stage_outputs(copies: Mapping[str, Path]) -> list[str]:
    """The first run would replace whatever has one of these names."""
    found = set(re.findall(r"- (data/[\w./]+)", copies["dvc.yaml"].read_text(encoding="utf-8")))
    return sorted(name for name in found if Path(name).parent.as_posix() not in found)


def _in_the_way(folder: Path, names: Sequence[str]) -> list[str]:
    """Also a link that leads nowhere, and a file where a folder is needed."""
    above = sorted({parent.as_posix() for name in names for parent in Path(name).parents[:-1]})
    return [
        name
        for name in (*names, *(each for each in above if not (folder / each).is_dir()))
        if os.path.lexists(folder / name)
    ]
