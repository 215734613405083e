"""The container engine: its client, and pulling and building images."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path

import docker
from docker.errors import DockerException, ImageNotFound
from filelock import FileLock

from envrig.envs.workspaces.images import record_image_id
from envrig.envs.workspaces.local import OPT_IN
from envrig.utils.errors import EnvrigError, UnavailableError
from envrig.utils.identity import digest


@cache
def engine() -> docker.APIClient:
    try:
        api = docker.from_env(timeout=300, max_pool_size=256).api
        api.ping()
    except (DockerException, OSError) as error:
        raise UnavailableError(
            f"no container engine answers at {os.environ.get('DOCKER_HOST') or 'the default socket'}. "
            "Either start Docker or Podman, with DOCKER_HOST set if its socket lies elsewhere; or, where the bridge "
            f"allows it, let the agent loose on this machine with -S env.workspace={OPT_IN}, which isolates nothing."
        ) from error
    return api


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        raise EnvrigError(f"the container engine could not {doing}: {getattr(error, 'explanation', error)}") from error


def image_id(image: str) -> str:
    """Pulls the image if it is not here yet."""
    with engine_errors(f"find or pull the image '{image}'"):
        if not (found := local_id(image)):
            if image.startswith("localhost/"):
                raise EnvrigError(f"the container engine has no image '{image}'. Build it, or name another.")
            engine().pull(image)
            found = str(engine().inspect_image(image)["Id"])
    record_image_id(image, found)
    return found


def local_id(image: str) -> str | None:
    with engine_errors(f"look up the image '{image}'"):
        try:
            return str(engine().inspect_image(image)["Id"])
        except ImageNotFound:
            return None


def build_once(
    identity: object, context: AbstractContextManager[Path], arguments: Mapping[str, str], seconds: float
) -> str:
    """The name of the image with this identity. `context` gives its folder, and is entered only for a build."""
    image = f"localhost/envrig-built:{digest(identity)}"
    with FileLock(Path(tempfile.gettempdir()) / f"envrig-{os.getuid()}-{digest(identity)}.lock"):
        if not local_id(image):
            with context as folder:
                _build(image, folder, arguments, seconds)
    return image


def _build(image: str, folder: Path, arguments: Mapping[str, str], seconds: float) -> None:
    log = ""
    with engine_errors(f"build {folder}"):
        options = {"buildargs": dict(arguments), "timeout": int(seconds), "rm": True, "forcerm": True, "decode": True}
        for event in engine().build(str(folder), image, **options):
            log += event.get("stream", "")
            if "error" in event:
                raise EnvrigError(f"the image of {folder} did not build: {event['error'].strip()}\n{log[-1500:]}")
