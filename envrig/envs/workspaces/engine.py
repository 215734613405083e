"""The container engine: reaching it, its images, and the containers that dead processes have left in it."""

import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import docker
import psutil
from docker import APIClient
from docker.errors import DockerException, ImageNotFound
from docker.types import CancellableStream
from filelock import FileLock

from envrig.envs.workspaces.dockerfile import base_images
from envrig.envs.workspaces.image_versions import note_arrival
from envrig.envs.workspaces.local import OPT_IN
from envrig.utils.errors import EnvrigError, UnavailableError
from envrig.utils.identity import data_digest, digest

LABEL = "envrig.owner"
_CLOCK_DRIFT_SECONDS = 60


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
def engine_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        raise EnvrigError(f"the container engine could not {doing}: {getattr(error, 'explanation', error)}") from error


def owner_label() -> dict[str, str]:
    return {LABEL: f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time():.0f}"}


def remove_orphans() -> None:
    with engine_faults("list its containers"):
        containers = engine().containers(all=True, filters={"label": LABEL})
    for container in containers:
        if _is_dead(*container["Labels"][LABEL].rsplit(" ", 2)):
            remove(container["Id"])


def remove(container: str) -> None:
    # Another process may be removing it too, and what is missed now goes with the next run.
    with suppress(DockerException, OSError):
        engine().kill(container)  # Podman's forced removal would wait ten seconds for it
    with suppress(DockerException, OSError):
        engine().remove_container(container, v=True, force=True)


def _is_dead(host: str, pid: str, born: str) -> bool:
    if host != socket.gethostname():
        return False
    try:
        owner = psutil.Process(int(pid))
        return bool(abs(owner.create_time() - int(born)) > _CLOCK_DRIFT_SECONDS or owner.status() == "zombie")
    except psutil.NoSuchProcess:
        return True


def exec_output(api: APIClient, started: Any) -> Any:
    """The SDK's own stream reads past the buffer, and so loses what arrived together with the response's headers."""
    socket = api.exec_start(started, socket=True)
    api._disable_socket_timeout(socket)
    buffered = socket._response.raw._fp.fp

    def frames() -> Iterator[bytes]:
        while len(header := buffered.read(8)) == 8:
            yield buffered.read(int.from_bytes(header[4:]))

    return CancellableStream(frames(), socket._response)


def image_id(image: str) -> str:
    """Pulls the image if it is not here yet."""
    with engine_faults(f"find or pull the image '{image}'"):
        if not (found := local_id(image)):
            if image.startswith("localhost/"):
                raise EnvrigError(f"the container engine has no image '{image}'. Build it, or name another.")
            engine().pull(image)
            found = str(engine().inspect_image(image)["Id"])
    note_arrival(image, found)
    return found


def local_id(image: str) -> str | None:
    with engine_faults(f"look up the image '{image}'"):
        try:
            return str(engine().inspect_image(image)["Id"])
        except ImageNotFound:
            return None


@contextmanager
def building(*identity: object) -> Iterator[str]:
    """The name for an image with this identity, which no other process builds meanwhile."""
    with FileLock(Path(tempfile.gettempdir()) / f"envrig-{os.getuid()}-{digest(identity)}.lock"):
        yield f"localhost/envrig-built:{digest(identity)}"


def build_once(folder: Path, arguments: Mapping[str, str], seconds: float) -> str:
    bases = [_base_id(base) for base in base_images(folder, arguments)]
    with building(data_digest(folder), arguments, bases) as image:
        if not local_id(image):
            build(image, folder, arguments, seconds)
    return image


def _base_id(image: str) -> str | None:
    try:
        return image_id(image)
    except EnvrigError:
        if image.startswith("localhost/"):
            raise
        return None  # the builder may yet get it, as for another platform


def build(image: str, folder: Path, arguments: Mapping[str, str], seconds: float) -> None:
    log = ""
    with engine_faults(f"build {folder}"):
        options = {"buildargs": dict(arguments), "timeout": int(seconds), "rm": True, "forcerm": True, "decode": True}
        for event in engine().build(str(folder), image, **options):
            log += event.get("stream", "")
            if "error" in event:
                raise EnvrigError(f"the image of {folder} did not build: {event['error'].strip()}\n{log[-1500:]}")
