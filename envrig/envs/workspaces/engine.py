"""The container engine: its client, and pulling and building images."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path

import docker
from docker.errors import DockerException, ImageNotFound
from filelock import FileLock

from envrig.envs.workspaces.images import pulled_images, record_image_id, record_pull, record_use
from envrig.envs.workspaces.local import OPT_IN
from envrig.utils.errors import EnvrigError, UnavailableError
from envrig.utils.identity import digest

_OTHER_PLATFORM = re.compile(r"no matching manifest|no image found in", re.IGNORECASE)
_NOT_THE_TASKS_FAULT = re.compile(r"toomanyrequests|too many requests|no space left on device", re.IGNORECASE)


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


def image_id(image: str, max_images: int | None = None) -> str:
    """Pulls the image if it is not here yet. With `max_images`, older ones that envrig pulled make room for it."""
    if not (found := local_id(image)):
        if image.startswith("localhost/"):
            raise EnvrigError(f"the container engine has no image '{image}'. Build it, or name another.")
        if max_images:
            _remove_pulled(keep=max_images - 1)
        found = _pull(image)
        record_pull(image, found)
    elif max_images:
        record_use(image)
    record_image_id(image, found)
    return found


def _pull(image: str) -> str:
    problem = _why_not_pulled(image)
    if _OTHER_PLATFORM.search(problem):  # benchmarks publish for x86-64, which other machines emulate
        problem = _why_not_pulled(image, "linux/amd64")
    if found := local_id(image):
        return found
    if "manifest unknown" in problem or _OTHER_PLATFORM.search(problem):
        raise EnvrigError(f"the registry has no image '{image}' for this machine: {problem}")
    raise UnavailableError(
        f"the image '{image}' could not be pulled: {problem}\nCheck its name, the network and your login to the "
        "registry, which also raises a limit on pulls. If the disk is full, set env.max_images. Then run again."
    )


def _why_not_pulled(image: str, platform: str | None = None) -> str:
    """A pull that fails midway says so only in its stream."""
    try:
        events = engine().pull(image, stream=True, decode=True, platform=platform)
        return " ".join(str(event["error"]) for event in events if event.get("error"))
    except (DockerException, OSError) as error:
        return str(getattr(error, "explanation", None) or error)


def _remove_pulled(keep: int) -> None:
    here = [name for name, pulled_id in pulled_images() if local_id(name) == pulled_id]
    for name in here[keep:]:
        with suppress(DockerException):  # the engine keeps one that a container uses
            engine().remove_image(name)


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
                kind = UnavailableError if _NOT_THE_TASKS_FAULT.search(event["error"]) else EnvrigError
                raise kind(f"the image of {folder} did not build: {event['error'].strip()}\n{log[-1500:]}")
