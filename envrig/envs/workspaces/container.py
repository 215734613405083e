"""A workspace that is a container."""

import io
import os
import shlex
import socket
import tarfile
import threading
import time
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil
from docker.errors import APIError, DockerException, NotFound
from docker.types import CancellableStream

from envrig.envs.workspaces.engine import build_once, engine, engine_errors, image_id, local_id
from envrig.envs.workspaces.images import base_images, versions_of
from envrig.envs.workspaces.workspace import (
    KILLED,
    MAX_FILE_BYTES,
    MAX_OUTPUT_BYTES,
    CommandResult,
    FileTooLargeError,
    Workspace,
    WorkspaceSpec,
    read_limited,
    shell_argv,
)
from envrig.utils.errors import EnvrigError, UnavailableError
from envrig.utils.identity import data_digest

LABEL = "envrig.owner"  # the host, pid and start time of the process that made a container
_CLOCK_DRIFT_SECONDS = 60
# Process 1 takes no signal from inside, so no command can end the container by killing its sleep.
_IDLE = ["/bin/sh", "-c", "PATH=/usr/bin:/bin; while :; do sleep 86400; done"]
# Root keeps its rights over the container's own files, users and processes, which tasks are written for.
_DROPPED = "AUDIT_WRITE", "MKNOD", "NET_RAW", "SETFCAP", "SETPCAP", "SYS_CHROOT"
_COUNT_PROCESSES = "set -- /proc/[0-9]*; echo $#"


class _NotStartedError(EnvrigError):
    pass


class Container(Workspace):
    """It gets nothing of this machine: no mounts, no variables, and no network unless the spec allows it."""

    def __init__(self, spec: WorkspaceSpec) -> None:
        super().__init__(spec)
        self._api, self._has_service = engine(), False
        image_id(spec.image, spec.max_images)
        added = [name.upper() for name in spec.capabilities]
        limits = self._api.create_host_config(
            network_mode=None if spec.network else "none",
            cap_drop=[name for name in _DROPPED if name not in {each.removeprefix("CAP_") for each in added}],
            cap_add=added,
            security_opt=["no-new-privileges"],
            mem_limit=f"{spec.memory_mb}m",
            memswap_limit=f"{spec.memory_mb}m",
            # Docker refuses more than it has.
            nano_cpus=int(min(spec.cpus, self._api.info()["NCPU"]) * 1e9) if spec.cpus else None,
            pids_limit=spec.processes,
        )
        with engine_errors(f"start a container of '{spec.image}'"):
            self.id: str = self._api.create_container(
                spec.image,
                entrypoint=_IDLE,
                hostname="workspace",
                working_dir=spec.workdir or None,
                environment=dict(spec.variables),
                labels={LABEL: f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time():.0f}"},
                host_config=limits,
                use_config_proxy=False,  # a proxy's address may hold a password
            )["Id"]
            self._remove = weakref.finalize(self, _remove, self.id)
            self._api.start(self.id)

    def run(
        self, command: str, seconds: float, *, user: str = "", variables: Mapping[str, str] | None = None
    ) -> CommandResult:
        with engine_errors("run a command; was its container killed?"):
            try:
                result = self._exec_checked(command, seconds, user, variables or {})
            except _NotStartedError:
                self.end_processes()  # earlier commands may have used up the limit on processes
                result = self._exec_checked(command, seconds, user, variables or {})
            # The same code ends a command that ran out of memory, and one whose container was killed.
            if result.stopped or (result.exit_code in (KILLED, None) and self._exec(":", 30, "", {}).exit_code != 0):
                self.end_processes()
            return result

    def put(self, files: Mapping[str, bytes]) -> None:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path, content in files.items():
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size, entry.mode, entry.mtime = len(content), 0o777, int(time.time())
                archive.addfile(entry, io.BytesIO(content))
        with engine_errors("put files into a container"):
            self._api.put_archive(self.id, "/", packed.getvalue())

    def get(self, path: str) -> bytes | None:
        with engine_errors(f"read {path}"):
            try:
                chunks, about = self._api.get_archive(self.id, path)
            except NotFound:
                self._require_running()
                return None
            packed, truncated = read_limited(chunks, MAX_FILE_BYTES)
        if about["mode"] >> 24:  # Go keeps the bits for folders, links and devices up there
            return None
        if truncated:
            raise FileTooLargeError(path)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            entry = archive.next()
            file = archive.extractfile(entry) if entry and entry.isfile() else None
            return file.read() if file else None

    def run_entrypoint(self) -> bool:
        with engine_errors(f"look up the image '{self.spec.image}'"):
            entrypoint = (self._api.inspect_image(self.spec.image).get("Config") or {}).get("Entrypoint")
        if not entrypoint:
            return False
        # Most end by running the command that they are given. One that serves for ever gets 20 s to start.
        start = f"{shlex.join([*entrypoint, 'true'])} > /dev/null 2>&1 &"
        wait = "n=0; while [ $((n += 1)) -le 200 ] && kill -0 $! 2> /dev/null; do sleep 0.1; done"
        counts = self.run(f"{_COUNT_PROCESSES}; {start} {wait}; {_COUNT_PROCESSES}", 120).text.split()
        self._has_service = len(set(counts)) > 1
        return self._has_service

    def end_processes(self) -> None:
        with engine_errors("restart a container; was it killed?"):
            self._require_running()
            self._api.restart(self.id, timeout=0)
        if self._has_service:
            self._has_service = False  # so that an entrypoint that fails now is not run again and again
            self.run_entrypoint()

    def close(self) -> None:
        self._remove()

    def written_bytes(self) -> int:
        with engine_errors("measure a container"):
            return sum(each.get("SizeRw") or 0 for each in self._api.containers(filters={"id": self.id}, size=True))

    @classmethod
    def tidy_up(cls) -> None:
        with engine_errors("list its containers"):
            containers = engine().containers(all=True, filters={"label": LABEL})
        for container in containers:
            if _is_dead(*container["Labels"][LABEL].rsplit(" ", 2)):
                _remove(container["Id"])

    @classmethod
    def image_version(cls, image: str) -> str:
        return cls.image_versions([image])[image]

    @classmethod
    def image_versions(cls, images: Collection[str], fetch: bool = True) -> dict[str, str]:
        ids: dict[str, str | None] = dict.fromkeys(images)
        for image in images:
            # An image that cannot be had is named by the tasks that need it, and the others can still be played.
            with suppress(EnvrigError):
                ids[image] = image_id(image) if fetch else local_id(image)
        return versions_of(ids)

    @classmethod
    def build(cls, folder: Path, arguments: Mapping[str, str], seconds: float) -> str:
        bases = [_base_id(base) for base in base_images(folder, arguments)]
        return build_once((data_digest(folder), arguments, bases), nullcontext(folder), arguments, seconds)

    def _exec_checked(self, command: str, seconds: float, user: str, variables: Mapping[str, str]) -> CommandResult:
        """Docker reports a command that could not start as if it were output, which a command could print too."""
        result = self._exec(command, seconds, user, variables)
        if result.output.startswith(b"OCI runtime exec failed") and self._exec(":", 30, user, {}).exit_code != 0:
            raise _NotStartedError(f"the container starts no command: {result.output[:300]!r}")
        return result

    def _exec(self, command: str, seconds: float, user: str, variables: Mapping[str, str]) -> CommandResult:
        try:
            started = self._api.exec_create(self.id, shell_argv(command), user=user, environment=dict(variables))
            stream = _exec_output(started)
        except APIError as error:
            raise _NotStartedError(f"the container starts no command; was it killed? {error.explanation}") from error
        timed_out = threading.Event()
        with closing(stream):

            def time_out() -> None:
                timed_out.set()
                with suppress(OSError):
                    stream.close()

            # The deadline is kept out here, where no command can stop it.
            timer = threading.Timer(seconds, time_out)
            timer.start()
            try:
                output, truncated = read_limited(stream, MAX_OUTPUT_BYTES)
            finally:
                timer.cancel()
        if truncated:
            return CommandResult(output, None, "output")
        deadline = time.monotonic() + seconds
        while not timed_out.is_set() and (state := self._api.exec_inspect(started))["Running"]:
            if timed_out.wait(0.01) or time.monotonic() > deadline:  # it has closed its output, and runs on
                timed_out.set()
        return CommandResult(output, None, "time") if timed_out.is_set() else CommandResult(output, state["ExitCode"])

    def _require_running(self) -> None:
        if not self._api.inspect_container(self.id)["State"]["Running"]:
            raise EnvrigError("the container was killed from outside.")


def _exec_output(started: Any) -> Any:
    """The SDK's own stream reads past the buffer, and so loses what arrived together with the response's headers."""
    connection = engine().exec_start(started, socket=True)
    engine()._disable_socket_timeout(connection)
    buffered = connection._response.raw._fp.fp

    def frames() -> Iterator[bytes]:
        while len(header := buffered.read(8)) == 8:
            yield buffered.read(int.from_bytes(header[4:]))

    return CancellableStream(frames(), connection._response)


def _remove(container: str) -> None:
    # Another process may be removing it too, and what is missed now goes with the next run.
    with suppress(DockerException, OSError):
        engine().kill(container)  # Podman's forced removal would wait ten seconds for it
    with suppress(DockerException, OSError):
        engine().remove_container(container, v=True, force=True)


def _is_dead(host: str, pid: str, start_time: str) -> bool:
    if host != socket.gethostname():
        return False
    try:
        owner = psutil.Process(int(pid))
        return bool(abs(owner.create_time() - int(start_time)) > _CLOCK_DRIFT_SECONDS or owner.status() == "zombie")
    except psutil.NoSuchProcess:
        return True


def _base_id(image: str) -> str | None:
    try:
        return image_id(image)
    except EnvrigError as error:
        if image.startswith("localhost/") or isinstance(error, UnavailableError):
            raise
        return None  # the builder may yet get it, as for another platform
