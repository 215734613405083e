"""A workspace that is a container."""

import io
import tarfile
import threading
import time
import weakref
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from pathlib import Path

from docker.errors import APIError, NotFound

from envrig.envs.workspaces.engine import (
    build_once,
    engine,
    engine_faults,
    exec_output,
    image_id,
    local_id,
    owner_label,
    remove,
    remove_orphans,
)
from envrig.envs.workspaces.image_versions import versions_of
from envrig.envs.workspaces.workspace import (
    KILLED,
    MAX_FILE_BYTES,
    MAX_OUTPUT_BYTES,
    CommandResult,
    FileTooLargeError,
    Workspace,
    WorkspaceSpec,
    shell_words,
    within_limit,
)
from envrig.utils.errors import EnvrigError

# Process 1 takes no signal from inside, so no command can end the container by killing its sleep.
_IDLE = ["/bin/sh", "-c", "PATH=/usr/bin:/bin; while :; do sleep 86400; done"]


class _NotStartedError(EnvrigError):
    pass


class Container(Workspace):
    """It gets nothing of this machine: no mounts, no variables, and no network unless the spec allows it."""

    def __init__(self, spec: WorkspaceSpec) -> None:
        super().__init__(spec)
        self._api = engine()
        image_id(spec.image)
        limits = self._api.create_host_config(
            network_mode=None if spec.network else "none",
            cap_drop=["ALL"],
            cap_add=list(spec.capabilities),
            security_opt=["no-new-privileges"],
            mem_limit=f"{spec.memory_mb}m",
            memswap_limit=f"{spec.memory_mb}m",
            # Docker refuses more than it has.
            nano_cpus=int(min(spec.cpus, self._api.info()["NCPU"]) * 1e9) if spec.cpus else None,
            pids_limit=spec.processes,
        )
        with engine_faults(f"start a container of '{spec.image}'"):
            self.id: str = self._api.create_container(
                spec.image,
                entrypoint=_IDLE,
                hostname="workspace",
                working_dir=spec.workdir or None,
                environment=dict(spec.variables),
                labels=owner_label(),
                host_config=limits,
                use_config_proxy=False,  # a proxy's address may hold a password
            )["Id"]
            self._remove = weakref.finalize(self, remove, self.id)
            self._api.start(self.id)

    def run(
        self, command: str, seconds: float, *, user: str = "", variables: Mapping[str, str] | None = None
    ) -> CommandResult:
        with engine_faults("run a command; was its container killed?"):
            try:
                result = self._started(command, seconds, user, variables or {})
            except _NotStartedError:
                self.end_processes()  # earlier commands may have left no room for another process
                result = self._started(command, seconds, user, variables or {})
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
        with engine_faults("put files into a container"):
            self._api.put_archive(self.id, "/", packed.getvalue())

    def get(self, path: str) -> bytes | None:
        with engine_faults(f"read {path}"):
            try:
                chunks, about = self._api.get_archive(self.id, path)
            except NotFound:
                self._require_running()
                return None
            packed, cut = within_limit(chunks, MAX_FILE_BYTES)
        if about["mode"] >> 24:  # Go keeps the bits for folders, links and devices up there
            return None
        if cut:
            raise FileTooLargeError(path)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            entry = archive.next()
            file = archive.extractfile(entry) if entry and entry.isfile() else None
            return file.read() if file else None

    def end_processes(self) -> None:
        with engine_faults("restart a container; was it killed?"):
            self._require_running()
            self._api.restart(self.id, timeout=0)

    def close(self) -> None:
        self._remove()

    def written_bytes(self) -> int:
        with engine_faults("measure a container"):
            return sum(each.get("SizeRw") or 0 for each in self._api.containers(filters={"id": self.id}, size=True))

    @classmethod
    def tidy_up(cls) -> None:
        remove_orphans()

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
        return build_once(folder, arguments, seconds)

    def _started(self, command: str, seconds: float, user: str, variables: Mapping[str, str]) -> CommandResult:
        """Docker tells of a command that could not start as if it were output, which a command could print too."""
        result = self._exec(command, seconds, user, variables)
        if result.output.startswith(b"OCI runtime exec failed") and self._exec(":", 30, user, {}).exit_code != 0:
            raise _NotStartedError(f"the container starts no command: {result.output[:300]!r}")
        return result

    def _exec(self, command: str, seconds: float, user: str, variables: Mapping[str, str]) -> CommandResult:
        try:
            started = self._api.exec_create(self.id, shell_words(command), user=user, environment=dict(variables))
            stream = exec_output(self._api, started)
        except APIError as error:
            raise _NotStartedError(f"the container starts no command; was it killed? {error.explanation}") from error
        late = threading.Event()
        with closing(stream):

            def hang_up() -> None:
                late.set()
                with suppress(OSError):
                    stream.close()

            # The deadline is kept out here, where no command can stop it.
            timer = threading.Timer(seconds, hang_up)
            timer.start()
            try:
                output, cut = within_limit(stream, MAX_OUTPUT_BYTES)
            finally:
                timer.cancel()
        if cut:
            return CommandResult(output, None, "output")
        deadline = time.monotonic() + seconds
        while not late.is_set() and (state := self._api.exec_inspect(started))["Running"]:
            if late.wait(0.01) or time.monotonic() > deadline:  # it has closed its output, and runs on
                late.set()
        return CommandResult(output, None, "time") if late.is_set() else CommandResult(output, state["ExitCode"])

    def _require_running(self) -> None:
        if not self._api.inspect_container(self.id)["State"]["Running"]:
            raise EnvrigError("the container was killed from outside.")
