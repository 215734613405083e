"""Images built from a source release, for where the official ones cannot be had."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envrig import EnvrigError
from envrig.envs.workspaces.engine import build_once, image_id
from envrig.utils.masking import masked

from .records import Recipe
from .repository import FOLDER, REMOVE_HISTORY

_BUILD_SECONDS = 600
# Bytecode is compiled once here, or every command of every episode would pay for it.
_DOCKERFILE = """FROM {base}
COPY . /opt/recipe
WORKDIR {folder}
ENV PYTHONPATH={folder}/{pythonpath}:/opt/recipe/packages
RUN python3 -c 'import sys; sys.exit(not sys.version.startswith("{python}.") and "the recipe needs Python {python}")' \\
 && (command -v python || ln -s "$(command -v python3)" /usr/local/bin/python) \\
 && tar -xf /opt/recipe/release/* --no-same-owner --strip-components=1 && sh /opt/recipe/forget.sh \\
 && rm -r /opt/recipe/release /opt/recipe/forget.sh /opt/recipe/Dockerfile \\
 && (python3 -m compileall -qq -x '/(tests?|testing|docs?|locale)/' . /opt/recipe || true)
"""


def local_image(recipe: Recipe, base: str) -> str:
    """Built once for all instances that share a release. Packages are fetched outside, so a build needs no network."""
    text = _DOCKERFILE.format(base=base, folder=FOLDER, pythonpath=recipe.pythonpath, python=recipe.python)
    identity = text, REMOVE_HISTORY, image_id(base), recipe.sdist_sha256, recipe.requirements
    return build_once(identity, _build_folder(recipe, text), {}, _BUILD_SECONDS)


@contextmanager
def _build_folder(recipe: Recipe, dockerfile: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="envrig-build-") as scratch:
        folder = Path(scratch)
        (folder / "Dockerfile").write_text(dockerfile, encoding="utf-8")
        (folder / "forget.sh").write_text(REMOVE_HISTORY, encoding="utf-8")
        pinned = folder / "release.txt"
        pinned.write_text(f"{recipe.sdist} --hash=sha256:{recipe.sdist_sha256}\n", encoding="utf-8")
        name = recipe.sdist.partition("==")[0]
        _pip(recipe.sdist, "download", "--no-binary", name, "--requirement", pinned, "--dest", folder / "release")
        if recipe.requirements:
            wheels = "--only-binary", ":all:", "--python-version", recipe.python, "--no-compile"
            _pip("the recipe's requirements", "install", *wheels, "--target", folder / "packages", *recipe.requirements)
        yield folder


def _pip(what: str, *arguments: str | Path) -> None:
    command = [sys.executable, "-m", "pip", *map(str, arguments), "--no-deps", "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise EnvrigError(masked(f"pip could not fetch {what}: {done.stderr[-1000:].strip()}"))
